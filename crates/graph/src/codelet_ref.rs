//! The handle of a codelet, and when two are the same.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::{Basis, Codelet, Signature};

/// A codelet with its signature looked up. Cheap to clone.
#[derive(Clone)]
pub struct CodeletRef(Arc<Inner>);

struct Inner {
    signature: Signature,
    codelet: Arc<dyn Codelet>,
    basis: Basis,
    /// The codelet's type, if it was known.
    of_type: Option<TypeId>,
}

impl CodeletRef {
    /// Makes a codelet ready for use in compute sets.
    pub fn new(codelet: impl Codelet + 'static) -> Self {
        let of_type = std::any::Any::type_id(&codelet);
        Self::with_type(Arc::new(codelet), Some(of_type))
    }

    /// The same, for a codelet that is shared already.
    pub fn shared(codelet: Arc<dyn Codelet>) -> Self {
        Self::with_type(codelet, None)
    }

    /// Its name and fields.
    pub fn signature(&self) -> &Signature {
        &self.0.signature
    }

    /// The codelet.
    pub fn codelet(&self) -> &dyn Codelet {
        &*self.0.codelet
    }

    fn with_type(codelet: Arc<dyn Codelet>, of_type: Option<TypeId>) -> Self {
        let (signature, basis) = (codelet.signature(), codelet.basis());
        Self(Arc::new(Inner { signature, codelet, basis, of_type }))
    }

    pub(crate) fn basis(&self) -> Basis {
        self.0.basis
    }

    /// Only built-in codelets have a basis, and those that are loaded are checked.
    pub(crate) fn is_built_in(&self) -> bool {
        self.basis() != Basis::User && !self.signature().is_checked
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.codelet, &other.0.codelet)
    }

    /// Whether `other`, which has the same name, surely computes the same. If it is surely another
    /// codelet, that is an error.
    pub(crate) fn stands_for(&self, other: &Self) -> Result<bool> {
        // The name of a built-in codelet has all its arguments, and only those have a basis.
        if self.is(other) || [self, other].iter().all(|x| x.basis() != Basis::User) {
            return Ok(true);
        }
        let types = self.0.of_type.zip(other.0.of_type);
        if types.is_some_and(|(a, b)| a != b) || self.signature() != other.signature() {
            return Err(diagnostic!(
                BadValue,
                "two different codelets in one compute set are called `{self:?}`"
            )
            .with_help("give each a name of its own"));
        }
        Ok(types.is_some() && size_of_val(self.codelet()) == 0)
    }
}

impl fmt::Debug for CodeletRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.signature().name)
    }
}
