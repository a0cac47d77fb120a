//! Types, with the sizes that they would have on a tile.

use rustc_hash::FxHashMap;

use super::text::{inside, items, words};

const POINTER_BITS: u32 = 32;

/// The type of a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Type {
    /// No value, a struct or an array.
    #[default]
    Other,
    /// An address.
    Pointer,
    /// One number, or a vector of them.
    Numbers {
        /// Whether they are floating-point.
        is_float: bool,
        /// The bits of each.
        bits: u32,
        /// How many there are.
        lanes: u32,
    },
}

impl Type {
    /// The type that a word names, if it is one.
    pub(super) fn parse(word: &str) -> Option<Self> {
        let number = |is_float, bits| Some(Self::Numbers { is_float, bits, lanes: 1 });
        match word {
            _ if word == "ptr" || word.ends_with('*') => Some(Self::Pointer),
            "half" | "bfloat" => number(true, 16),
            "float" => number(true, 32),
            "double" | "x86_fp80" | "fp128" => number(true, 64),
            "void" => Some(Self::Other),
            _ if word.starts_with(['%', '{', '[']) || word.starts_with("<{") => Some(Self::Other),
            _ if word.starts_with('<') => {
                let (lanes, lane) = inside(word).split_once(" x ")?;
                match Self::parse(lane)? {
                    Self::Numbers { is_float, bits, .. } => {
                        Some(Self::Numbers { is_float, bits, lanes: lanes.parse().ok()? })
                    }
                    other => Some(other),
                }
            }
            _ => number(false, word.strip_prefix('i')?.parse().ok()?),
        }
    }

    /// The first type in `text`.
    pub(super) fn first_in(text: &str) -> Self {
        words(text).find_map(Self::parse).unwrap_or_default()
    }

    /// All its bits.
    pub fn bits(self) -> u32 {
        self.lane_bits() * self.lanes()
    }

    pub(crate) fn lane_bits(self) -> u32 {
        if let Self::Numbers { bits, .. } = self { bits } else { POINTER_BITS }
    }

    pub(crate) fn lanes(self) -> u32 {
        if let Self::Numbers { lanes, .. } = self { lanes } else { 1 }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::Numbers { is_float: true, .. })
    }

    pub(crate) fn is_double(self) -> bool {
        self.is_float() && self.lane_bits() == 64
    }
}

/// The bodies of a module's structs.
#[derive(Debug, Default)]
pub(crate) struct NamedTypes<'a>(FxHashMap<&'a str, &'a str>);

impl<'a> NamedTypes<'a> {
    pub(super) fn add(&mut self, name: &'a str, definition: &'a str) {
        self.0.extend(definition.strip_prefix("type ").map(|body| (name, body)));
    }

    /// The bytes of the type that `text` spells.
    pub fn size(&self, text: &str) -> u64 {
        self.layout(text).0
    }

    /// Its size and its alignment.
    fn layout(&self, text: &str) -> (u64, u64) {
        if let Some(body) = self.0.get(text) {
            return self.layout(body);
        }
        match (Type::parse(text), text.bytes().next()) {
            (Some(Type::Other), Some(b'[')) => {
                let (count, element) = inside(text).split_once(" x ").unwrap_or_default();
                let (size, align) = self.layout(element);
                (size.saturating_mul(count.parse().unwrap_or(0)), align)
            }
            (Some(Type::Other), Some(b'<')) => self.layout(inside(text)),
            (Some(Type::Other), Some(b'{')) => {
                let members = items(inside(text)).map(|member| self.layout(member));
                let (size, align) =
                    members.fold((0, 1), |(end, most): (u64, u64), (size, align)| {
                        (end.next_multiple_of(align) + size, most.max(align))
                    });
                (size.next_multiple_of(align), align)
            }
            (Some(Type::Other) | None, _) => (0, 1),
            (Some(simple), _) => {
                let size = u64::from(simple.bits().div_ceil(8));
                (size, size.next_power_of_two().min(8))
            }
        }
    }
}
