//! What a figure of cycles rests on.

/// What some cycles have been checked against. The later is the weaker, so the basis of a whole
/// is the greatest of its parts'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Basis {
    /// This kind of cost is checked against hardware.
    Silicon,
    /// It is checked against Graphcore's software model, or is that of PopLibs' estimators.
    Model,
    /// It is worked out from what a tile can do, and checked against neither.
    Derived,
    /// It is counted from the operations of a user's codelet as it runs.
    Counted,
    /// It is the user's own formula.
    User,
}

impl Basis {
    /// Every basis, from the strongest.
    pub const ALL: &[Self] =
        &[Self::Silicon, Self::Model, Self::Derived, Self::Counted, Self::User];

    /// The name that results show.
    pub fn name(self) -> &'static str {
        match self {
            Self::Silicon => "silicon",
            Self::Model => "model",
            Self::Derived => "derived",
            Self::Counted => "counted",
            Self::User => "user",
        }
    }

    /// Whether any published figure stands behind it.
    pub fn is_checked(self) -> bool {
        self <= Self::Model
    }
}
