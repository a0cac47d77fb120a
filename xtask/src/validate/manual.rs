//! The generated parts of docs/accuracy.md: its plot, and what is between `<!-- NAME -->` and `<!-- end -->`.

use std::fs;
use std::path::PathBuf;

use crate::{Result, project};

const PAGE: &str = "docs/accuracy.md";
const PLOT: &str = "docs/accuracy.svg";

/// Each file as it should be.
pub struct Manual(Vec<(&'static str, String)>);

impl Manual {
    pub fn new(blocks: &[(&str, String)], plot: Option<String>) -> Result<Self> {
        let page =
            blocks.iter().try_fold(read(PAGE)?, |page, (name, text)| filled(page, name, text))?;
        Ok(Self([(PAGE, page)].into_iter().chain(plot.map(|plot| (PLOT, plot))).collect()))
    }

    pub fn write(&self) -> Result<()> {
        let write = |(name, text): &(&str, String)| {
            fs::write(path(name), text).map_err(|error| format!("{name}: {error}"))
        };
        self.0.iter().try_for_each(write)
    }

    pub fn check(&self) -> Result<()> {
        for (name, text) in &self.0 {
            if read(name)? != *text {
                return Err(format!(
                    "{name} has other figures: run `cargo xtask validate --write`"
                ));
            }
        }
        Ok(())
    }
}

fn path(name: &str) -> PathBuf {
    project::root().join(name)
}

fn read(name: &str) -> Result<String> {
    let text = fs::read_to_string(path(name)).map_err(|error| format!("{name}: {error}"))?;
    Ok(text.replace("\r\n", "\n"))
}

fn filled(mut page: String, name: &str, text: &str) -> Result<String> {
    let mark = format!("<!-- {name} -->\n");
    let lacks = |what: &str| format!("{PAGE} has no `{}`", what.trim_end());
    let start = page.find(&mark).ok_or_else(|| lacks(&mark))? + mark.len();
    let len = page[start..].find("<!-- end -->").ok_or_else(|| lacks("<!-- end -->"))?;
    page.replace_range(start..start + len, text);
    Ok(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_block_is_replaced() {
        let page =
            |b: &str| format!("<!-- a -->\n1\n<!-- end -->\n<!-- b -->\n{b}<!-- end -->\nprose\n");
        assert_eq!(filled(page("old\n"), "b", "new\n"), Ok(page("new\n")));
        assert!(filled(page(""), "c", "new\n").is_err());
    }
}
