//! The largest value of a parameter that fits: doubling until it does not, and then bisecting.

use ipusim_diagnostic::{Severity, diagnostic, unknown_name};

use super::Workload;
use crate::{Code, Failure, Report, Simulator};

/// A parameter that still fits at this has no bearing on memory.
const MOST: u64 = 1 << 32;
/// A graph may take only some values, such as multiples of 4. So many in a row are tried.
const MOST_REFUSED: u64 = 64;

enum Trial {
    Fits(Box<Report>),
    TooLarge(Failure),
    /// The graph cannot be built with that value.
    Refused(Failure),
}

impl Workload {
    /// The estimate for the largest whole value of `param` that fits, which [`Report::largest`]
    /// gives. Memory is taken to grow with it: that value fits, and the next that can be built does not.
    ///
    /// ```
    /// use ipusim::{Simulator, Workload};
    ///
    /// let text = "version = 1\nparams.n = 1\nprogram = []\noutputs = ['x']\n\
    ///             tensors.x = { type = 'f32', shape = ['n', 1024], init = 0 }";
    /// let graph = Workload::from_text("x.toml", text)?.set("tiles_per_ipu", 1);
    /// let report = graph.largest("n", &Simulator::new())?;
    /// assert!((100..156).contains(&report.largest().unwrap()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn largest(&self, param: &str, simulator: &Simulator) -> Result<Report, Failure> {
        let names = self.parameters();
        if !names.iter().any(|name| name == param) {
            let error = unknown_name("parameter", param, names.iter().map(|name| &**name));
            let advice = "all its sizes are fixed: give a graph file `params`, or export a model with a named dimension";
            return Err(if names.is_empty() { error.with_help(advice) } else { error }.into());
        }
        let trial = |value| self.trial(param, value, simulator);
        let (mut best, mut first_refusal, mut value) = (None, None, 1);
        let (mut above, mut obstacle) = loop {
            match (trial(value)?, &best) {
                (Trial::Fits(_), _) if value == MOST => {
                    return Err(diagnostic!(
                        BadValue,
                        "`{param}` has no largest value: even {MOST} fits"
                    )
                    .into());
                }
                (Trial::Fits(report), _) => best = Some((value, report)),
                (Trial::Refused(failure), None) if value < MOST => {
                    _ = first_refusal.get_or_insert(failure)
                }
                (Trial::Refused(failure), None) => return Err(first_refusal.unwrap_or(failure)),
                (Trial::TooLarge(mut failure), None) => {
                    let note = format!("that is with `{param}` = {value}, so no value of it fits");
                    failure
                        .diagnostics
                        .iter_mut()
                        .filter(|x| x.code == Code::OutOfMemory)
                        .for_each(|x| x.notes.push(note.clone()));
                    return Err(failure);
                }
                (obstacle, Some(_)) => break (value, obstacle),
            }
            // The values that a graph takes need not include 1.
            value = if best.is_none() && value < MOST_REFUSED {
                value + 1
            } else {
                (2 * value).min(MOST)
            };
        };
        let (mut value, mut report) = best.expect("one fitted");
        while above - value > 1 {
            let middle = value.midpoint(above);
            let mut tried = (middle, trial(middle)?);
            while matches!(tried.1, Trial::Refused(_))
                && tried.0 + 1 < above.min(middle + MOST_REFUSED)
            {
                tried = (tried.0 + 1, trial(tried.0 + 1)?);
            }
            match tried {
                (own, Trial::Fits(figures)) => (value, report) = (own, figures),
                (_, Trial::Refused(_)) => above = middle,
                (_, too_large) => (above, obstacle) = (middle, too_large),
            }
        }
        if let Trial::Refused(failure) = obstacle {
            let mut warning = diagnostic!(
                BadValue,
                "it is not memory that keeps `{param}` to {value}: larger values cannot be built"
            );
            warning.notes.extend(failure.diagnostics.iter().map(|error| error.message.clone()));
            warning.severity = Severity::Warning;
            report.warnings.push(warning);
        }
        report.context.largest = Some((param.to_owned(), value));
        Ok(*report)
    }

    fn trial(&self, param: &str, value: u64, simulator: &Simulator) -> Result<Trial, Failure> {
        let mut own = self.clone();
        own.options.params.retain(|(name, _)| name != param);
        let has = |failure: &Failure, code| failure.diagnostics.iter().any(|x| x.code == code);
        Ok(match own.param(param, value).estimate(&simulator.clone().allow_oom(false)) {
            Ok(report) => Trial::Fits(report.into()),
            Err(failure) if has(&failure, Code::OutOfMemory) => Trial::TooLarge(failure),
            Err(failure) if has(&failure, Code::Cancelled) || has(&failure, Code::NeedsValues) => {
                return Err(failure);
            }
            Err(failure) => Trial::Refused(failure),
        })
    }
}
