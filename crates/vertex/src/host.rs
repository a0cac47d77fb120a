//! Which of the host's vector instructions the kernels use.

use std::sync::LazyLock;

/// The variable that forces a choice, so that a test can show that it changes no bit.
const VARIABLE: &str = "IPUSIM_KERNELS";

/// The instructions of the kernels, from the fewest up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kernels {
    /// Those that every processor of the host's kind has.
    Plain,
    /// AVX2, FMA and F16C.
    Avx2,
    /// AVX-512 too.
    Avx512,
}

impl Kernels {
    /// The widest that the processor has, unless `IPUSIM_KERNELS` rightly names others.
    #[inline]
    pub fn in_use() -> Self {
        static CHOICE: LazyLock<Kernels> =
            LazyLock::new(|| Kernels::chosen().unwrap_or_else(|_| Kernels::widest()));
        *CHOICE
    }

    /// The same, or what is wrong with `IPUSIM_KERNELS`.
    pub fn chosen() -> Result<Self, String> {
        let Some(name) = std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) else {
            return Ok(Self::widest());
        };
        let shown = name.display();
        match Self::ALL.into_iter().find(|known| name.eq_ignore_ascii_case(known.name())) {
            Some(named) if named <= Self::widest() => Ok(named),
            Some(_) => {
                Err(format!("`{VARIABLE}` is `{shown}`, which this processor does not have"))
            }
            None => Err(format!("`{VARIABLE}` is `{shown}`, not `plain`, `avx2` or `avx512`")),
        }
    }

    /// Every choice.
    pub const ALL: [Self; 3] = [Self::Plain, Self::Avx2, Self::Avx512];

    /// As `IPUSIM_KERNELS` has it.
    pub fn name(self) -> &'static str {
        ["plain", "avx2", "avx512"][self as usize]
    }

    /// The best that the processor has.
    pub fn widest() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt),+) => { $(is_x86_feature_detected!($feature))&&+ };
            }
            if has!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt") {
                let is_wide = has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl");
                return if is_wide { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Plain
    }
}
