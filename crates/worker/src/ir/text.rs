//! Cutting the IR's text at its brackets, commas and spaces.

/// The parts between separators that are outside all brackets and quotes. None is empty.
fn split(mut text: &str, is_separator: fn(u8) -> bool) -> impl Iterator<Item = &str> {
    let parts = std::iter::from_fn(move || {
        let (mut depth, mut is_quoted) = (0, false);
        let end = text.bytes().position(|byte| {
            is_quoted ^= byte == b'"';
            if !is_quoted {
                depth += i32::from(b"([{<".contains(&byte)) - i32::from(b")]}>".contains(&byte));
            }
            !is_quoted && depth <= 0 && is_separator(byte)
        });
        let part = &text[..end.unwrap_or(text.len())];
        let is_last = text.is_empty();
        text = end.map_or("", |end| &text[end + 1..]);
        (!is_last).then_some(part.trim())
    });
    parts.filter(|part| !part.is_empty())
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    split(text, |byte| byte.is_ascii_whitespace())
}

pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    split(text, |byte| byte == b',')
}

/// What is between the first and the last character of a group such as `[a, b]`.
pub(super) fn inside(group: &str) -> &str {
    group.get(1..group.len().saturating_sub(1)).unwrap_or_default()
}

/// The name and the arguments in a word such as `@f(i32 %0)`.
pub(super) fn callee(word: &str) -> Option<(&str, &str)> {
    let quoted = word.get(1..)?.strip_prefix('"').and_then(|rest| rest.find('"')).unwrap_or(0);
    let (name, arguments) = word.split_at(quoted + word[quoted..].find('(')?);
    Some((name, inside(arguments)))
}

/// A name without its `@` and its quotes.
pub(super) fn symbol(name: &str) -> &str {
    name.trim_start_matches('@').trim_matches('"')
}

/// The first name of a global in a constant expression.
pub(super) fn global_in(text: &str) -> Option<&str> {
    let rest = &text[text.find('@')?..];
    let end = match rest.strip_prefix("@\"") {
        Some(quoted) => quoted.find('"').map(|end| end + 3),
        None => rest.find([' ', ',', ')']),
    };
    Some(&rest[..end.unwrap_or(rest.len())])
}

pub(super) fn number_after(text: &str, key: &str) -> Option<u32> {
    let rest = text.split_once(key)?.1;
    rest.split(|symbol: char| !symbol.is_ascii_digit()).next()?.parse().ok()
}

/// The labels and instructions of a function's body. Only instructions are indented, and they may
/// take several lines.
pub(super) fn statements(body: &str) -> impl Iterator<Item = &str> {
    let (mut spans, mut start) = (Vec::<std::ops::Range<usize>>::new(), 0);
    for line in body.split('\n') {
        let (text, end) = (line.trim_start(), start + line.len());
        let goes_on = line.starts_with("   ") || line.starts_with("  ]");
        match spans.last_mut() {
            _ if text.is_empty() || text.starts_with([';', '#']) => {}
            Some(last) if goes_on => last.end = end,
            _ => spans.push(start..end),
        }
        start = end + 1;
    }
    spans.into_iter().map(|span| &body[span])
}
