//! A graph is built in order, but parts of one step can be worked out on other threads.

use ipusim_diagnostic::Result;
use ipusim_region::bounded;

/// Work for fewer tiles is over before another thread could wake.
const LEAST_TILES: usize = 64;

/// Does `here` on this thread, and meanwhile `aside`, which is about so many tiles.
pub(super) fn beside<A, B: Send>(
    tiles: usize,
    here: impl FnOnce() -> A,
    aside: impl FnOnce() -> B + Send,
) -> Result<(A, B)> {
    if tiles < LEAST_TILES || rayon::current_num_threads() == 1 {
        return Ok((here(), bounded(aside)?));
    }
    let mut other = None;
    let own = rayon::in_place_scope(|scope| {
        scope.spawn(|_| other = Some(bounded(aside)));
        here()
    });
    Ok((own, other.expect("the scope waited for it")?))
}
