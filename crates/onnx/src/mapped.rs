//! Parses a protobuf file through a memory map, so that the weights in it are never touched.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipusim_diagnostic::{Diagnostic, Result, cannot, diagnostic};
use prost::Message;
use prost::bytes::Bytes;

/// How a file that Git LFS has not fetched begins.
pub const LFS_POINTER: &[u8] = b"version https://git-lfs";

pub struct Mapped {
    pub path: Arc<PathBuf>,
    bytes: Bytes,
}

impl Mapped {
    pub fn open(path: &Path) -> Result<Self> {
        let map = || {
            let file = open_plain(path)?;
            // SAFETY: the map is only read, and only while the file is parsed. Values are read
            // later by plain reads, so a file that changes meanwhile is an error and not a signal.
            unsafe { memmap2::Mmap::map(&file) }
        };
        let bytes = Bytes::from_owner(map().map_err(|error| cannot("read", path, error))?);
        Ok(Self { path: Arc::new(path.to_owned()), bytes })
    }

    /// The file as `what`, such as "an ONNX model". `is_whole` says whether a message is one.
    pub fn parse<M: Message + Default>(&self, what: &str, is_whole: fn(&M) -> bool) -> Result<M> {
        let path = self.path.display();
        let text = self.bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&self.bytes);
        let not = |cause: &str| diagnostic!(Syntax, "`{path}` is not {what}: {cause}");
        match text {
            [] => Err(not("it is empty")),
            _ if text.starts_with(LFS_POINTER) => Err(lfs_pointer(&self.path)),
            [b'<', ..] => Err(not("it is a web page").with_help("download the file itself")),
            [b'P', b'K', 3, 4, ..] => Err(not("it is a zip archive")
                .with_help("unpack it, or if it is a PyTorch checkpoint use `torch.onnx.export`")),
            _ => match M::decode(self.bytes.clone()) {
                Ok(message) if is_whole(&message) => Ok(message),
                Ok(_) => Err(not("it is truncated, or of another format")),
                // Only its text tells prost's errors apart. The limit is prost's too.
                Err(error) if error.to_string().ends_with("recursion limit reached") => {
                    Err(diagnostic!(Limit, "`{path}` is nested past the limit of 100 levels"))
                }
                Err(error) => Err(not("it is truncated, damaged or of another format")
                    .with_note(error.to_string())),
            },
        }
    }

    /// Where in the file `part` lies, if it was borrowed from it.
    pub fn offset_of(&self, part: &[u8]) -> Option<u64> {
        let whole = self.bytes.as_ptr_range();
        whole.contains(&part.as_ptr()).then(|| (part.as_ptr().addr() - whole.start.addr()) as u64)
    }
}

/// Opening a pipe could wait for ever, so its kind is looked at first.
pub fn open_plain(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    File::open(path)
}

pub fn lfs_pointer(path: &Path) -> Diagnostic {
    diagnostic!(Syntax, "`{}` is a Git LFS pointer, not the file itself", path.display())
        .with_help("fetch it with `git lfs pull`")
}
