//! A class's fields and the lines of its code, as the compiler recorded them.
//!
//! Types are told by their structure, never by their names, which compilers print differently.

use std::ops::Range;
use std::path::{Path, PathBuf};

use gimli::{
    AttributeValue, DwTag, EndianSlice, NativeEndian, UnitOffset, UnitRef, constants as dw,
};
use ipusim_diagnostic::{Diagnostic, Result, diagnostic};
use ipusim_vertex::{DType, Field, Role};
use object::{Object, ObjectSection};

/// With a class's number, this names a variable that points to such a class.
pub(super) const PROBE: &str = "ipusim_probe_";

type Bytes<'a> = EndianSlice<'a, NativeEndian>;
type Entry<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

/// How a field is held in the object. The order is that of `poplar/Vertex.hpp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    Scalar,
    Vector,
    List,
    /// A list whose items are one element each.
    Scalars,
}

#[derive(Debug)]
pub(super) struct Member {
    pub field: Field,
    pub dtype: DType,
    pub holder: Holder,
    pub offset: usize,
    /// The bytes of an element on the host, where a `long` has twice as many as on a tile.
    pub host_size: usize,
    /// Whether it is a `SHORT_SPAN`.
    pub is_short: bool,
}

impl Member {
    pub fn is_plain(&self) -> bool {
        (self.field.role, self.holder) == (Role::State, Holder::Scalar)
    }

    pub fn is_wide(&self) -> bool {
        self.host_size > self.dtype.size() as usize && !self.field.is_paired
    }

    /// The bytes of a plain scalar.
    pub fn place(&self) -> Range<usize> {
        self.offset..self.offset + self.host_size
    }

    /// A word as the host holds it, in the low bytes.
    pub fn widened(&self, word: u32) -> u64 {
        if self.dtype == DType::I32 { word as i32 as u64 } else { word.into() }
    }
}

#[derive(Debug)]
pub(super) struct Layout {
    pub size: usize,
    pub members: Vec<Member>,
    /// The names of fields that must lie in different memory elements.
    pub apart: Vec<[String; 2]>,
}

fn unreadable(reason: impl std::fmt::Display) -> Diagnostic {
    diagnostic!(Unsupported, "the compiler's debug information cannot be read: {reason}")
}

fn dwarf(library: &[u8]) -> Result<gimli::Dwarf<Bytes<'_>>> {
    let file = object::File::parse(library).map_err(unreadable)?;
    let dwarf = gimli::Dwarf::load(|id| {
        let data = file.section_by_name(id.name()).map(|section| section.data()).transpose();
        data.map(|data| Bytes::new(data.unwrap_or_default(), NativeEndian))
    });
    dwarf.map_err(unreadable)
}

/// The innermost line of the user's at an address in a library's file.
pub(super) fn line_at(
    library: &[u8],
    address: usize,
    is_users: impl Fn(&Path) -> bool,
) -> Option<(PathBuf, u32)> {
    let context = addr2line::Context::from_dwarf(dwarf(library).ok()?).ok()?;
    let mut frames = context.find_frames(address as u64).skip_all_loads().ok()?;
    std::iter::from_fn(|| frames.next().ok()?).find_map(|frame| {
        let location = frame.location?;
        Some((PathBuf::from(location.file?), location.line?))
            .filter(|(file, line)| *line > 0 && is_users(file))
    })
}

impl Layout {
    /// Reads a library's class of this number, which messages call `name`.
    pub fn read(library: &[u8], class: usize, name: &str) -> Result<Self> {
        let (dwarf, probe) = (dwarf(library)?, format!("{PROBE}{class}"));
        let mut units = dwarf.units();
        while let Some(header) = units.next().map_err(unreadable)? {
            let unit = dwarf.unit(header).map_err(unreadable)?;
            let types = Types { unit: unit.unit_ref(&dwarf), class: name };
            let variables = types.children(unit.header.root_offset(), dw::DW_TAG_variable);
            let probe = variables.iter().find(|variable| types.name(variable) == probe);
            if let Some(class) = probe.and_then(|probe| types.type_of(&types.type_of(probe)?)) {
                let size = number(&class, dw::DW_AT_byte_size);
                let size = size.ok_or_else(|| unreadable("the class has no size"))?;
                let mut layout = Self { size, members: Vec::new(), apart: Vec::new() };
                return types.add_members(&class, 0, &mut layout).map(|()| layout);
            }
        }
        Err(unreadable("the class is not in it"))
    }
}

fn number(entry: &Entry, attribute: gimli::DwAt) -> Option<usize> {
    entry.attr(attribute)?.udata_value().map(|number| number as usize)
}

/// What an element's bits mean. The order is that of `poplar/Vertex.hpp`.
#[derive(Clone, Copy)]
enum Encoding {
    Float,
    Signed,
    Unsigned,
    Bool,
    LongLong,
}

fn dtype(encoding: Encoding, host_size: usize) -> Option<DType> {
    Some(match (encoding, host_size) {
        (Encoding::Float, 4) => DType::F32,
        (Encoding::Float, 2) => DType::F16,
        (Encoding::Float, 1) => DType::F8_143,
        (Encoding::Signed, 4 | 8) => DType::I32,
        (Encoding::Signed, 2) => DType::I16,
        (Encoding::Signed, 1) => DType::I8,
        (Encoding::Unsigned, 4 | 8) | (Encoding::LongLong, 8) => DType::U32,
        (Encoding::Unsigned, 2) => DType::U16,
        (Encoding::Unsigned, 1) => DType::U8,
        (Encoding::Bool, 1) => DType::Bool,
        _ => return None,
    })
}

struct Types<'a, 'data> {
    unit: UnitRef<'a, Bytes<'data>>,
    class: &'a str,
}

impl<'data> Types<'_, 'data> {
    fn children(&self, parent: UnitOffset, tag: DwTag) -> Vec<Entry<'data>> {
        let mut found = Vec::new();
        if let Ok(mut tree) = self.unit.entries_tree(Some(parent))
            && let Ok(root) = tree.root()
        {
            let mut children = root.children();
            while let Ok(Some(child)) = children.next() {
                found.extend((child.entry().tag() == tag).then(|| child.entry().clone()));
            }
        }
        found
    }

    fn name(&self, entry: &Entry<'data>) -> String {
        let name =
            entry.attr_value(dw::DW_AT_name).and_then(|name| self.unit.attr_string(name).ok());
        name.map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
    }

    /// The type of an entry, without aliases and qualifiers.
    fn type_of(&self, entry: &Entry<'data>) -> Option<Entry<'data>> {
        let AttributeValue::UnitRef(offset) = entry.attr_value(dw::DW_AT_type)? else {
            return None;
        };
        let own = self.unit.entry(offset).ok()?;
        match own.tag() {
            dw::DW_TAG_typedef | dw::DW_TAG_const_type | dw::DW_TAG_volatile_type => {
                self.type_of(&own)
            }
            _ => Some(own),
        }
    }

    fn is_volatile(&self, entry: &Entry<'data>) -> bool {
        let Some(AttributeValue::UnitRef(offset)) = entry.attr_value(dw::DW_AT_type) else {
            return false;
        };
        self.unit
            .entry(offset)
            .is_ok_and(|own| own.tag() == dw::DW_TAG_volatile_type || self.is_volatile(&own))
    }

    /// Adds the members of a class at `start`: first those of its bases.
    fn add_members(&self, class: &Entry<'data>, start: usize, layout: &mut Layout) -> Result<()> {
        let offset =
            |entry| number(entry, dw::DW_AT_data_member_location).map(|offset| start + offset);
        let [bases, own] = [dw::DW_TAG_inheritance, dw::DW_TAG_member]
            .map(|tag| self.children(class.offset(), tag));
        for base in &bases {
            let refused = || diagnostic!(Unsupported, "`{}` has a virtual base class", self.class);
            let (base, offset) = self.type_of(base).zip(offset(base)).ok_or_else(refused)?;
            self.add_members(&base, offset, layout)?;
        }
        // A static member is only declared here.
        for entry in own.iter().filter(|entry| !entry.has_attr(dw::DW_AT_declaration)) {
            let name = self.name(entry);
            if let Some(pair) = super::constraints::fields_of(&name) {
                layout.apart.push(pair);
                continue;
            }
            let placed = self
                .type_of(entry)
                .zip(offset(entry))
                .filter(|_| !entry.has_attr(dw::DW_AT_bit_size));
            let member = placed.and_then(|(own, offset)| match self.field_arguments(&own) {
                Some(arguments) => edge(&name, offset, &arguments),
                None => self.scalar(&name, offset, &own).map(|mut member| {
                    member.field.is_volatile = self.is_volatile(entry);
                    member
                }),
            });
            layout.members.push(member.ok_or_else(|| {
                diagnostic!(Unsupported, "the field `{name}` of `{}` has a type that a vertex cannot have", self.class)
                    .with_help(
                        "a field is a number, a `Vector` of them, or an `Input`, `Output` or `InOut` of up to two \
                         dimensions; the numbers are float, half, bool and integers, of which a `Vector` of state has up to 32 bits",
                    )
            })?);
        }
        Ok(())
    }

    /// The arguments of the `ipusim::Field` that a type derives from.
    fn field_arguments(&self, class: &Entry<'data>) -> Option<Vec<usize>> {
        let members = self.children(class.offset(), dw::DW_TAG_member);
        if members.iter().any(|member| self.name(member) == "ipusimData") {
            let arguments = self.children(class.offset(), dw::DW_TAG_template_value_parameter);
            return arguments
                .iter()
                .map(|argument| number(argument, dw::DW_AT_const_value))
                .collect();
        }
        let bases = self.children(class.offset(), dw::DW_TAG_inheritance);
        bases.iter().find_map(|base| self.field_arguments(&self.type_of(base)?))
    }

    fn scalar(&self, name: &str, offset: usize, own: &Entry<'data>) -> Option<Member> {
        let encoding = match (own.tag(), own.attr_value(dw::DW_AT_encoding)) {
            (dw::DW_TAG_enumeration_type, _) => {
                return self.scalar(name, offset, &self.type_of(own)?);
            }
            (dw::DW_TAG_class_type, _) if self.name(own) == "half" => Encoding::Float,
            (dw::DW_TAG_base_type, Some(AttributeValue::Encoding(encoding))) => match encoding {
                dw::DW_ATE_float => Encoding::Float,
                dw::DW_ATE_boolean => Encoding::Bool,
                dw::DW_ATE_signed | dw::DW_ATE_signed_char => Encoding::Signed,
                dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char => Encoding::Unsigned,
                _ => return None,
            },
            _ => return None,
        };
        let host_size = number(own, dw::DW_AT_byte_size)?;
        let dtype = dtype(encoding, host_size)?;
        let mut field = Field::state(name.to_owned(), dtype);
        field.item_bytes = dtype.size() as u8;
        Some(Member { field, dtype, holder: Holder::Scalar, offset, host_size, is_short: false })
    }
}

fn edge(name: &str, offset: usize, arguments: &[usize]) -> Option<Member> {
    let &[
        role,
        holder,
        encoding,
        host_size,
        align,
        pointer_bytes,
        is_short,
        is_interleaved,
        is_volatile,
    ] = arguments
    else {
        return None;
    };
    let role = *[Role::Input, Role::Output, Role::InOut, Role::State].get(role)?;
    let holder = *[Holder::Scalar, Holder::Vector, Holder::List, Holder::Scalars].get(holder)?;
    let encodings =
        [Encoding::Float, Encoding::Signed, Encoding::Unsigned, Encoding::Bool, Encoding::LongLong];
    let encoding = *encodings.get(encoding)?;
    let is_paired = matches!(encoding, Encoding::LongLong);
    if is_paired && role == Role::State {
        return None;
    }
    let dtype = dtype(encoding, host_size)?;
    let field = Field::new(name.to_owned(), role, Some(dtype));
    let mut field = match (role, holder) {
        (Role::State, _) | (_, Holder::List | Holder::Scalars) => field.list(),
        (_, Holder::Scalar) if !is_paired => field.scalar(),
        (_, Holder::Scalar | Holder::Vector) => field,
    };
    field.item_bytes = if role == Role::State { dtype.size() as u8 } else { pointer_bytes as u8 };
    (field.is_interleaved, field.is_volatile) = (is_interleaved != 0, is_volatile != 0);
    (field.takes_either_f8, field.is_paired) = (dtype.is_f8(), is_paired);
    let align = if is_paired { align.max(host_size) } else { align };
    let field = field.aligned((align as u32).checked_next_power_of_two()?);
    Some(Member { field, dtype, holder, offset, host_size, is_short: is_short != 0 })
}
