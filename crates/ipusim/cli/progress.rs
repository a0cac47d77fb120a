//! What a simulation shows on standard error while it runs.

use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, RecvTimeoutError, bounded};
use indicatif::{ProgressBar, ProgressStyle};
use ipusim::{Array, Event, Simulator};
use ipusim_report::show_values;
use ipusim_report::text::printable;

use super::console::to_stderr;

/// Work that ends sooner shows no progress.
const QUIET_TIME: Duration = Duration::from_millis(500);
const REDRAW_TIME: Duration = Duration::from_millis(100);
/// A loop that prints waits for standard error, rather than filling memory.
const QUEUED_EVENTS: usize = 64;
const VALUES_PRINTED: usize = 1000;

/// Does `work` with `simulator`, while another thread shows its events.
pub fn with_progress<T>(simulator: Simulator, work: impl FnOnce(Simulator) -> T) -> T {
    let (sender, receiver) = bounded(QUEUED_EVENTS);
    std::thread::scope(|scope| {
        scope.spawn(|| show_events(receiver));
        // Dropping the simulator drops the only sender, which ends the thread.
        work(simulator.on_event(move |event| drop(sender.send(event))))
    })
}

/// Shows what `print` steps print, and progress once the work has proved long. The bar draws
/// only on a terminal.
fn show_events(events: Receiver<Event>) {
    let style = |template| ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style("{spinner} building {elapsed}"));
    let (start, mut has_bar) = (Instant::now(), false);
    loop {
        let is_long = start.elapsed() > QUIET_TIME;
        match events.recv_timeout(REDRAW_TIME) {
            Ok(Event::Print { label, replica, values, .. }) => {
                let line = printed(&label, replica, &values) + "\n";
                if is_long { bar.suspend(|| to_stderr(&line)) } else { to_stderr(&line) }
            }
            Ok(Event::Stamp { label, replica, cycles, .. }) => {
                let replica = replica.map(|x| format!(" (replica {x})")).unwrap_or_default();
                let line = format!("{}{replica}: cycle {}\n", printable(&label), cycles.0);
                if is_long { bar.suspend(|| to_stderr(&line)) } else { to_stderr(&line) }
            }
            Ok(Event::Progress { stage, done, total, .. }) if is_long => {
                if !std::mem::replace(&mut has_bar, true) {
                    bar.set_style(style("{spinner} {msg} {bar:30} {pos}/{len} steps {elapsed}"));
                }
                bar.set_message(stage);
                bar.update(|state| {
                    state.set_len(total.max(done));
                    state.set_pos(done);
                });
            }
            Err(RecvTimeoutError::Disconnected) => return bar.finish_and_clear(),
            _ if is_long => bar.tick(),
            _ => {}
        }
    }
}

/// The line of a `print` step.
pub fn printed(label: &str, replica: Option<u32>, values: &Array) -> String {
    let replica = replica.map(|x| format!(" on replica {x}")).unwrap_or_default();
    let (dtype, shape) = (values.dtype(), values.shape());
    let values = show_values(values, VALUES_PRINTED);
    format!("{}{replica}: {dtype} {shape:?} = {values}", printable(label))
}
