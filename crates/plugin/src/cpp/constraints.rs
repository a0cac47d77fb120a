//! Carries `[[poplar::constraint("elem(*a) != elem(*b)")]]` through a host compiler.
//!
//! The compiler drops the attribute. So each pair becomes an empty member of its class, which the
//! debug information then shows in just the specialisations and heirs that the attribute applies to.

const ATTRIBUTE: &str = "poplar::constraint";
const MARKER: &str = "ipusimApart";

/// The preprocessed text, with a member for each pair of fields. No line moves.
pub(super) fn marked(text: &str) -> String {
    let (mut marked, mut done, mut count) = (String::with_capacity(text.len()), 0, 0);
    for (start, _) in text.match_indices(ATTRIBUTE) {
        // A later attribute of the same class is within the head that was just read.
        let Some(len) = text[start..].find(['{', ';']).filter(|_| start >= done) else { continue };
        let (head, body) = text[start..].split_at(len);
        if body.starts_with('{') {
            marked.push_str(&text[done..=start + len]);
            done = start + len + 1;
            for (one, other) in pairs(head) {
                let name = format!("{MARKER}{count}_{}_{one}{other}", one.len());
                marked.push_str(&format!("[[no_unique_address]] struct {{}} {name};"));
                count += 1;
            }
        }
    }
    marked + &text[done..]
}

/// The two fields that a member stands for, if [`marked`] added it.
pub(super) fn fields_of(member: &str) -> Option<[String; 2]> {
    let (_, rest) = member.strip_prefix(MARKER)?.split_once('_')?;
    let (len, names) = rest.split_once('_')?;
    let (one, other) = names.split_at_checked(len.parse().ok()?)?;
    Some([one.to_owned(), other.to_owned()])
}

/// The fields of each `elem(*a) != elem(*b)` in the strings of a class's head.
fn pairs(head: &str) -> Vec<(String, String)> {
    let own_lines = head.lines().filter(|line| !line.starts_with('#'));
    let bare = own_lines.flat_map(str::chars).filter(|&x| !x.is_whitespace() && !"\"*".contains(x));
    let bare = String::from_iter(bare);
    let pairs = bare.match_indices(")!=elem(").filter_map(|(at, middle)| {
        let (_, one) = bare[..at].rsplit_once("elem(")?;
        let (other, _) = bare[at + middle.len()..].split_once(')')?;
        let is_name = |name: &str| name.chars().all(|x| x.is_alphanumeric() || x == '_');
        (is_name(one) && is_name(other)).then(|| (one.to_owned(), other.to_owned()))
    });
    pairs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_becomes_a_member_of_its_class() {
        let text = r#"class [[poplar::constraint("elem(*a) != elem(*b)")]] Later;
class [[poplar::constraint("elem(**in)!=" "elem(*out_2)",
# 3 "a.cpp"
"elem(*x) != elem(*y)")]] [[poplar::constraint("upper(*x)")]] A : Vertex { int x; };"#;
        let marked = marked(text);
        let names = marked.split([' ', ';']).filter_map(fields_of);
        assert_eq!(Vec::from_iter(names), [["in", "out_2"], ["x", "y"]]);
        assert!(marked.ends_with("; int x; };") && marked.lines().count() == 4, "{marked}");
    }
}
