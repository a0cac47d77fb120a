//! Reading text, and writing files whole or not at all.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use ipusim_diagnostic::{Result, Source, Span, cannot, diagnostic};
use tempfile::TempPath;

const MAX_TEXT_BYTES: u64 = 256 << 20;
const LONGEST_WAIT_FOR_A_READER: Duration = Duration::from_secs(3);

/// The files that were begun, and are not in place yet.
static STAGED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn staged_paths() -> MutexGuard<'static, Vec<PathBuf>> {
    STAGED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Deletes every file that is half written, and calls `end`, during which no other is begun or
/// put in place.
pub fn abandon_files<T>(end: impl FnOnce() -> T) -> T {
    let paths = staged_paths();
    paths.iter().for_each(|path| drop(std::fs::remove_file(path)));
    end()
}

/// As [`abandon_files`], for a process that is ending and can neither wait nor allocate.
pub fn abandon_files_at_once() {
    if let Ok(paths) = STAGED.try_lock() {
        paths.iter().for_each(|path| drop(std::fs::remove_file(path)));
        std::mem::forget(paths);
    }
}

pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark.
pub fn read_text(path: &Path) -> Result<Arc<Source>> {
    let too_large = || {
        let (path, most) = (path.display(), MAX_TEXT_BYTES >> 20);
        diagnostic!(Limit, "`{path}` is past the limit of {most} MiB for a text file")
    };
    let file = File::open(path).map_err(|error| cannot("read", path, error))?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_TEXT_BYTES) {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    let read = file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes);
    if read.map_err(|error| cannot("read", path, error))? as u64 > MAX_TEXT_BYTES {
        return Err(too_large());
    }
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let source = Source::new(path.display().to_string(), text);
    let fault = source.text.find(if malformed { char::REPLACEMENT_CHARACTER } else { '\0' });
    match fault {
        Some(at) => Err(diagnostic!(Syntax, "`{}` is not {} text", source.name, encoding.name())
            .with_help("save it as UTF-8, or as UTF-16 with a byte-order mark")
            .at(Span::new(&source, at..at))),
        None => Ok(source),
    }
}

/// Replaces a file with `contents`, or leaves it as it was.
pub fn write_whole(path: &Path, contents: &[u8]) -> Result<()> {
    write_whole_with(path, |file| file.write_all(contents))
}

/// As [`write_whole`], for contents that need not be in memory all at once.
pub fn write_whole_with(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    commit([stage(path, |file| write(file))?])
}

/// Where a write to `path` goes: past any symbolic links, to a file that need not exist yet.
pub fn final_target(path: &Path) -> PathBuf {
    // A circle of links is refused when it is opened.
    const MOST_LINKS: usize = 64;
    let next = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), next);
    chain.take(MOST_LINKS).last().expect("it starts with the path")
}

/// Contents that are written but not in place. They are deleted unless given to [`commit`].
pub(crate) struct Staged<'a> {
    contents: TempPath,
    path: &'a Path,
    /// The file to replace. A pipe or a device has none, and is written to.
    replaced: Option<PathBuf>,
}

pub(crate) fn stage<'a>(
    path: &'a Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<Staged<'a>> {
    let staged = || {
        let existing = match path.metadata() {
            Ok(metadata) if metadata.is_dir() => return Err(io::Error::other("it is a folder")),
            Ok(metadata) => Some(metadata),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let replaced = existing.as_ref().is_none_or(Metadata::is_file).then(|| final_target(path));
        let folder = match &replaced {
            Some(target) => target.parent().unwrap_or(target).to_owned(),
            None => std::env::temp_dir(),
        };
        // Made like any other file: the library's own default is private to its owner.
        let mut paths = staged_paths();
        let file = (tempfile::Builder::new().prefix(".ipusim-"))
            .make_in(folder, |path| File::create_new(path))?;
        paths.push(file.path().to_owned());
        drop(paths);
        if let Some(existing) = existing.filter(Metadata::is_file) {
            file.as_file().set_permissions(existing.permissions())?;
        }
        let mut writer = BufWriter::new(file.as_file());
        write(&mut writer)?;
        writer.into_inner()?;
        Ok(Staged { contents: file.into_temp_path(), path, replaced })
    };
    staged().map_err(|error| cannot("write", path, error))
}

/// Puts staged files in place. An interrupt waits until all are, but not for a pipe's reader.
pub(crate) fn commit<'a>(files: impl IntoIterator<Item = Staged<'a>>) -> Result<()> {
    let mut plain = Vec::new();
    for Staged { contents, path, replaced } in files {
        match replaced {
            Some(target) => plain.push((contents, path, target)),
            None => pour(&contents, path).map_err(|error| cannot("write", path, error))?,
        }
    }
    let mut paths = staged_paths();
    for (contents, path, target) in plain {
        contents.persist(target).map_err(|error| cannot("write", path, error.error))?;
    }
    paths.retain(|path| path.exists());
    Ok(())
}

/// Copies a file into a pipe or a device. A reader that stops early is no error.
fn pour(contents: &Path, stream: &Path) -> io::Result<()> {
    match io::copy(&mut File::open(contents)?, &mut open_stream(stream)?) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}

/// Opening a named pipe waits for a reader, who may never come. So that is left to another thread.
fn open_stream(path: &Path) -> io::Result<File> {
    let (path, (sender, opened)) = (path.to_owned(), mpsc::channel());
    thread::Builder::new().spawn(move || sender.send(File::options().write(true).open(path)))?;
    let nobody = |_| io::Error::other("nothing is reading from it");
    opened.recv_timeout(LONGEST_WAIT_FOR_A_READER).map_err(nobody)?
}
