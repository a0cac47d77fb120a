//! Finds the codelets in a preprocessed file, in which macros have done their work.
//!
//! This only has to find names: a class with a base and a `compute`, or one that derives from
//! such a class. All else that is known of a codelet comes from the compiler.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

// Two of the flags of a line marker.
const ENTERED: char = '1';
const SYSTEM: char = '3';

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Survey {
    pub classes: Vec<FoundClass>,
    /// The user's.
    pub files: Vec<PathBuf>,
    /// Whether any of them tests for `__IPU__`, and whether that is defined.
    pub tests_for_tile: bool,
    pub claims_tile: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FoundClass {
    /// As in `a::b`, or empty.
    pub namespace: String,
    pub name: String,
    /// The name of each parameter of a template, and an example. That is empty for a default.
    pub parameters: Vec<(String, String)>,
    /// The arguments of each class that the file makes of it. A plain class has one, with none.
    pub members: Vec<String>,
    pub file: PathBuf,
}

impl FoundClass {
    pub fn qualified_name(&self) -> String {
        qualify(&self.namespace, &self.name)
    }
}

fn qualify(namespace: &str, name: &str) -> String {
    [namespace, name].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("::")
}

/// The tokens that come from the user's own files.
#[derive(Default)]
pub(super) struct Tokens<'a> {
    pub tokens: Vec<&'a str>,
    /// The file of the tokens from each of these on.
    files: Vec<(usize, PathBuf)>,
}

fn is_word(symbol: char) -> bool {
    symbol.is_alphanumeric() || symbol == '_'
}

impl<'a> Tokens<'a> {
    pub fn new(preprocessed: &'a str) -> Self {
        let (mut all, mut is_own) = (Self::default(), false);
        let mut system_headers = HashSet::new();
        for line in preprocessed.lines() {
            if let Some((file, flags)) = line_marker(line) {
                // g++ drops the flag where such a header uses a macro from the command line.
                if flags.contains(ENTERED) && flags.contains(SYSTEM) {
                    system_headers.insert(file.clone());
                }
                is_own = !flags.contains(SYSTEM) && !system_headers.contains(&file);
                all.files.extend(is_own.then_some((all.tokens.len(), file)));
            } else if is_own && !line.trim_start().starts_with('#') {
                all.add_line(line);
            }
        }
        all
    }

    fn add_line(&mut self, mut line: &'a str) {
        while let Some(first) = line.chars().next() {
            let len = match first {
                '"' | '\'' => quoted_len(line),
                '0'..='9' => line.find(|x| !is_word(x) && x != '\'').unwrap_or(line.len()),
                _ if is_word(first) => line.find(|x| !is_word(x)).unwrap_or(line.len()),
                ':' if line.starts_with("::") => 2,
                _ => first.len_utf8(),
            };
            self.tokens.extend((!first.is_whitespace()).then_some(&line[..len]));
            line = &line[len..];
        }
    }

    fn file_of(&self, token: usize) -> &Path {
        let files = &self.files[..self.files.partition_point(|&(first, _)| first <= token)];
        files.last().map_or(Path::new(""), |(_, file)| file)
    }

    /// The file and the line of a token, from the text `before` it.
    pub fn place(&self, token: usize, before: &str) -> (&Path, usize) {
        let lines = before.rsplit('\n').enumerate();
        let mut markers = lines.filter(|(_, line)| line_marker(line).is_some());
        let line = markers.find_map(|(since, line)| {
            Some(line.split(' ').nth(1)?.parse::<usize>().ok()? + since - 1)
        });
        (self.file_of(token), line.unwrap_or(0))
    }

    /// The user's files, once each.
    pub fn files(&self) -> Vec<PathBuf> {
        let files = std::collections::BTreeSet::from_iter(self.files.iter().map(|(_, file)| file));
        files
            .into_iter()
            .filter(|file| file.is_file())
            .filter_map(|file| std::path::absolute(file).ok())
            .collect()
    }

    pub fn classes(&self) -> Vec<FoundClass> {
        let (mut namespaces, mut classes) = (Vec::<String>::new(), Classes::default());
        let mut rest = &self.tokens[..];
        while let Some(end) = rest.iter().position(|token| ["{", "}", ";"].contains(token)) {
            let (head, start) = (&rest[..end], self.tokens.len() - rest.len());
            let mut body = &rest[end..=end];
            match (head, rest[end]) {
                (_, "}") => drop(namespaces.pop()),
                (["namespace", name @ ..], "{") => namespaces.push(name.concat()),
                (["inline", "namespace", ..] | ["extern", _], "{") => {
                    namespaces.push(String::new())
                }
                _ => {
                    body = &rest[end..end + group_len(&rest[end..], "{", "}")];
                    let namespace = namespaces
                        .iter()
                        .fold(String::new(), |outer, inner| qualify(&outer, inner));
                    classes.note(head, body, namespace, self.file_of(start));
                }
            }
            rest = &rest[end + body.len()..];
        }
        classes.0.into_iter().filter(|class| class.is_codelet).map(|class| class.found).collect()
    }
}

/// The file of a line such as `# 12 "a.h" 1 3`, and its flags.
fn line_marker(line: &str) -> Option<(PathBuf, &str)> {
    let (number, rest) = line.strip_prefix("# ")?.split_once(" \"")?;
    let (escaped, flags) = rest.rsplit_once('"').filter(|_| number.parse::<u64>().is_ok())?;
    let (mut path, mut rest) = (Vec::new(), escaped.as_bytes());
    while !rest.is_empty() {
        let (byte, len) = match *rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte, ..] => (byte, 2),
            _ => (rest[0], 1),
        };
        path.push(byte);
        rest = &rest[len..];
    }
    Some((String::from_utf8_lossy(&path).into_owned().into(), flags))
}

fn quoted_len(text: &str) -> usize {
    let (quote, mut is_escaped) = (text.as_bytes()[0], false);
    let end = text.bytes().skip(1).position(|byte| {
        let is_end = byte == quote && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    });
    end.map_or(text.len(), |end| end + 2)
}

/// The length of the group that the first token opens, or 1 if it opens none.
pub(super) fn group_len(tokens: &[&str], open: &str, close: &str) -> usize {
    let (mut depth, mut parentheses) = (0, 0);
    let end = tokens.iter().position(|&token| {
        // Within parentheses, `<` compares.
        if open == "<" {
            parentheses += i32::from(token == "(") - i32::from(token == ")");
        }
        if parentheses == 0 {
            depth += i32::from(token == open) - i32::from(token == close);
        }
        depth <= 0
    });
    end.map_or(tokens.len(), |end| end + 1)
}

/// The items between the angle brackets that `tokens` start with, and the tokens after them.
fn angled<'a>(tokens: &'a [&'a str]) -> (Vec<&'a [&'a str]>, &'a [&'a str]) {
    if tokens.first() != Some(&"<") {
        return (Vec::new(), tokens);
    }
    let (group, after) = tokens.split_at(group_len(tokens, "<", ">"));
    let (mut depth, mut parentheses) = (0, 0);
    let items = group.get(1..group.len() - 1).unwrap_or_default().split(|&token| {
        parentheses += i32::from(token == "(") - i32::from(token == ")");
        if parentheses == 0 {
            depth += i32::from(token == "<") - i32::from(token == ">");
        }
        (depth, parentheses, token) == (0, 0, ",")
    });
    (items.filter(|item| !item.is_empty()).collect(), after)
}

struct Candidate {
    found: FoundClass,
    is_codelet: bool,
}

#[derive(Default)]
struct Classes(Vec<Candidate>);

impl Classes {
    /// Takes in one declaration of a namespace.
    fn note(&mut self, head: &[&str], body: &[&str], namespace: String, file: &Path) {
        let (parameters, rest) =
            head.strip_prefix(&["template"]).map_or((Vec::new(), head), angled);
        let ["class" | "struct", rest @ ..] = rest else { return };
        let mut rest = rest;
        loop {
            rest = match rest {
                ["[", ..] => &rest[group_len(rest, "[", "]")..],
                ["__attribute__" | "alignas", after @ ..] => &after[group_len(after, "(", ")")..],
                _ => break,
            };
        }
        let end = rest.iter().position(|token| ["<", ":", "final"].contains(token));
        let (path, rest) = rest.split_at(end.unwrap_or(rest.len()));
        let Some((name, outer)) = path.split_last() else { return };
        let namespace = qualify(&namespace, outer.concat().trim_matches(':'));
        let (arguments, rest) = angled(rest);

        let bases = rest.splitn(2, |&token| token == ":").nth(1).unwrap_or_default();
        let derives = |base: &Candidate| base.is_codelet && bases.contains(&&*base.found.name);
        let computes = body.windows(2).any(|pair| pair == ["compute", "("]);
        let is_codelet = !bases.is_empty() && (computes || self.0.iter().any(derives));

        let known =
            self.0.iter().position(|x| x.found.name == *name && x.found.namespace == namespace);
        let index = known.unwrap_or_else(|| {
            let found = FoundClass {
                namespace,
                name: (*name).to_owned(),
                parameters: parameters.iter().map(|tokens| parameter(tokens)).collect(),
                members: Vec::from_iter((head[0] != "template").then(String::new)),
                file: file.to_owned(),
            };
            self.0.push(Candidate { found, is_codelet });
            self.0.len() - 1
        });
        let class = &mut self.0[index];
        class.is_codelet |= is_codelet;
        // An explicit instantiation, or a full specialisation.
        if parameters.is_empty() && !arguments.is_empty() {
            let arguments = arguments.iter().map(|tokens| tokens.join(" ").replace(" :: ", "::"));
            let (arguments, found) = (Vec::from_iter(arguments), &mut class.found);
            for (place, (_, example)) in
                found.parameters.iter_mut().enumerate().filter(|_| found.members.is_empty())
            {
                *example = arguments.get(place).cloned().unwrap_or_default();
            }
            found.members.push(arguments.join(", "));
        }
    }
}

/// A parameter's name, and a guess at an argument for it.
fn parameter(tokens: &[&str]) -> (String, String) {
    let declared = tokens.split(|&token| token == "=").next().unwrap_or_default();
    let example = match declared.first() {
        _ if declared.len() < tokens.len() => "",
        Some(&"typename" | &"class") => "float",
        Some(&"bool") => "true",
        _ => "1",
    };
    (declared.last().copied().unwrap_or_default().to_owned(), example.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codelets_are_found_among_other_declarations() {
        let text = r#"
# 1 "/sys/a.h" 1 3
class Hidden : public Vertex { bool compute(); };
# 2 "/a \"b\"/\303\251.cpp" 2
const char *text = "} class No : Vertex { compute( "; char brace = '{'; int n = 1'000;
struct Helper { void compute(); };
namespace a { namespace { namespace b::c {
template <typename T, bool Fast = (1 > 0), class U = Pair<int, int>> class Gain;
template <typename T, bool F, class U>
class [[poplar::constraint("elem(*x)!=elem(*y)")]] Gain final : public Base<T> { auto compute() -> bool { return {}; } };
}}}
template class a::b::c::Gain<unsigned short, ns::yes>;
extern "C" { struct __attribute__((aligned(8))) Child : a::b::c::Gain<float> {}; }
"#;
        let classes = Tokens::new(text).classes();
        let names: Vec<_> = classes.iter().map(FoundClass::qualified_name).collect();
        assert_eq!(names, ["a::b::c::Gain", "Child"]);
        let parameters: Vec<_> = classes[0].parameters.iter().map(|(a, b)| (&**a, &**b)).collect();
        assert_eq!(parameters, [("T", "unsigned short"), ("Fast", "ns::yes"), ("U", "")]);
        assert_eq!(
            [&classes[0].members, &classes[1].members],
            [&["unsigned short, ns::yes"], &[""]]
        );
        assert_eq!(classes[1].file, Path::new("/a \"b\"/é.cpp"));
        for end in (0..text.len()).filter(|&end| text.is_char_boundary(end)) {
            assert!(Tokens::new(&text[..end]).classes().len() <= 2);
        }
    }
}
