//! The tile's assembly in a preprocessed file, which no host can run.
//!
//! Each statement becomes a call of a function that does not exist and whose name says what stood
//! there. So only a class that would run it fails, when it is linked.

use std::fmt::Write;
use std::path::Path;

use ipusim_diagnostic::{Diagnostic, diagnostic};

use super::survey::{Tokens, group_len};
use crate::errors::place;

const KEYWORDS: [&str; 3] = ["asm", "__asm", "__asm__"];
const PREFIX: &str = "ipusim_assembly_";

/// `text` without assembly. What is only a barrier for the compiler, or a `nop`, stays.
pub(super) fn replaced(text: &str) -> String {
    let all = Tokens::new(text);
    let (tokens, offset) =
        (&all.tokens, |token: &str| token.as_ptr().addr() - text.as_ptr().addr());
    let (mut kept, mut declarations, mut done) = (String::new(), String::new(), 0);
    // For each open brace, whether it is a namespace's.
    let mut scopes = Vec::new();
    for (index, &token) in tokens.iter().enumerate() {
        match token {
            "{" => {
                let mut head =
                    tokens[..index].iter().rev().take_while(|x| !["{", "}", ";"].contains(x));
                scopes.push(
                    head.any(|x| ["namespace", "extern"].contains(x)) && tokens[index - 1] != ")",
                )
            }
            "}" => drop(scopes.pop()),
            _ if KEYWORDS.contains(&token) => {
                let Some(open) = tokens[index..].iter().position(|&x| x == "(") else { continue };
                let statement =
                    &tokens[index..index + open + group_len(&tokens[index + open..], "(", ")")];
                let code = statement[open + 1..].iter().take_while(|x| x.starts_with('"'));
                let code = code
                    .map(|x| x.trim_matches('"'))
                    .collect::<String>()
                    .replace("\\n", " ")
                    .replace("\\t", " ");
                let mut words = code.split(|x: char| x.is_whitespace() || "{};".contains(x));
                let instruction = words.find(|x| {
                    x.starts_with(char::is_alphabetic) && !x.ends_with(':') && *x != "nop"
                });
                let is_in_function = scopes.contains(&false);
                // Outside a function, one that follows a declarator only names a symbol.
                let is_label =
                    !is_in_function && index > 0 && ![";", "{", "}"].contains(&tokens[index - 1]);
                let Some(instruction) = instruction.filter(|_| !is_label) else { continue };

                let (start, last) = (offset(token), statement[statement.len() - 1]);
                kept += &text[done..start];
                done = offset(last) + last.len();
                if is_in_function {
                    let (file, line) = all.place(index, &text[..start]);
                    let name = format!("{instruction} {line} {}", file.display());
                    let name: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
                    let _ = write!(declarations, "extern \"C\" void {PREFIX}{name}(); ");
                    let _ = write!(kept, "{PREFIX}{name}()");
                }
                // What follows keeps its lines.
                kept.extend(text[start..done].matches('\n'));
            }
            _ => {}
        }
    }
    kept += &text[done..];
    // The first line says which file this is.
    kept.replacen('\n', &format!("\n{declarations}\n"), usize::from(!declarations.is_empty()))
}

/// The error for a function that the linker cannot find, if it stands for assembly.
pub(super) fn refusal(symbol: &str) -> Option<Diagnostic> {
    let digits = symbol.strip_prefix(PREFIX)?.as_bytes().chunks(2);
    let bytes = digits.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
    let text = String::from_utf8(bytes.collect::<Option<_>>()?).ok()?;
    let (instruction, rest) = text.split_once(' ')?;
    let (line, file) = rest.split_once(' ')?;
    let error =
        diagnostic!(Unsupported, "the assembly that starts with `{instruction}` cannot be run")
            .with_help(
                "give it a path in C++ for when `__IPU__` is not defined; the builtins work there",
            );
    Some(error.at(place(Path::new(file), line.parse().ok()?, None)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_instructions_are_replaced() {
        let text = r#"# 1 "k.cpp"
asm(".text\n" "f: br $m10"); void g() asm("g_label");
namespace n { void h() { asm volatile("" ::: "memory"); asm("nop");
  if (1) __asm__ __volatile__("{ rpt %0, 1\n" " fnop }"
    : "+r"(f(x))); } }
"#;
        let replaced = replaced(text);
        let symbol = replaced.split(['(', ' ']).find(|word| word.starts_with(PREFIX)).unwrap();
        assert!(refusal(symbol).unwrap().message.contains("`rpt`"));
        let wanted = format!(
            r#"; void g() asm("g_label");
namespace n {{ void h() {{ asm volatile("" ::: "memory"); asm("nop");
  if (1) {symbol}()
; }} }}
"#
        );
        assert!(replaced.ends_with(&wanted), "{replaced}");
    }
}
