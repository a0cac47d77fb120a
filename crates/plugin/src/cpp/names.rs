//! The one part of a graph file that reaches a compiler: the arguments of a template.

use ipusim_vertex::DType;

const LONGEST: usize = 512;

/// The arguments as C++, if they are made only of names, whole numbers and nested arguments.
/// No such text can end the declaration that it is put in, or start a directive.
pub(super) fn checked_arguments(arguments: &[&str]) -> Result<String, String> {
    let arguments: Vec<&str> = arguments.iter().copied().filter(|text| !text.is_empty()).collect();
    let text = arguments.join(", ");
    if text.len() > LONGEST {
        return Err(format!("its arguments are longer than {LONGEST} bytes"));
    }
    let is_word = |symbol: char| symbol.is_ascii_alphanumeric() || symbol == '_';
    let (mut checked, mut rest, mut depth) = (String::new(), text.trim(), 0usize);
    let unpaired = || "its angle brackets do not pair up".to_owned();
    while let Some(first) = rest.chars().next() {
        let len = match first {
            _ if is_word(first) => rest.find(|x| !is_word(x)).unwrap_or(rest.len()),
            ':' if rest.starts_with("::") => 2,
            '<' | '>' | ',' | '-' => 1,
            _ => {
                return Err(format!(
                    "an argument is a type, a name or a whole number, with no {first:?}"
                ));
            }
        };
        let (token, after) = rest.split_at(len);
        rest = after.trim_start();
        depth += usize::from(token == "<");
        depth = depth.checked_sub(usize::from(token == ">")).ok_or_else(unpaired)?;
        if checked.ends_with(',') || (checked.ends_with(is_word) && is_word(first)) {
            checked.push(' ');
        }
        let is_qualified = checked.ends_with("::") || rest.starts_with("::");
        checked += DType::from_name(token).filter(|_| !is_qualified).map(spelling).unwrap_or(token);
    }
    if depth == 0 { Ok(checked) } else { Err(unpaired()) }
}

fn spelling(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F16 => "half",
        DType::I32 => "int",
        DType::U32 => "unsigned",
        DType::I16 => "short",
        DType::U16 => "unsigned short",
        DType::I8 => "signed char",
        DType::U8 => "unsigned char",
        DType::F8_143 | DType::F8_152 => "quarter",
        _ => dtype.name(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_type_names_pass() {
        let checked =
            checked_arguments(&["F16", "unsigned  int", "a :: Op<u8", "Type::INT>", "-3"]);
        assert_eq!(checked.unwrap(), "half, unsigned int, a::Op<unsigned char, Type::INT>, -3");
        for text in [
            "int>; int x = f<0",
            "a>,b<c",
            "a<b",
            "\n#include",
            "f()",
            "\"x\"",
            "a:b",
            "a/**/",
            "é",
        ] {
            assert!(checked_arguments(&[text]).is_err(), "{text}");
        }
    }
}
