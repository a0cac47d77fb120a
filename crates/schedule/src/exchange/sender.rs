//! The order in which one tile sends its messages.

use std::ops::Range;

use ipusim_machine::Bytes;

use super::outboxes::Message;

/// Room that is kept from one tile to the next.
#[derive(Default)]
pub(super) struct Sender {
    pub outbox: Vec<Message>,
    /// The bytes of each pass over some words, and its messages.
    bursts: Vec<(Bytes, Range<usize>)>,
}

impl Sender {
    /// Sends the outbox, and gives the bytes and the number of sends that this takes. `sent` is
    /// given the messages of each key, in the order that they had, with the bytes that have gone
    /// once they have.
    pub fn send_all(&mut self, mut sent: impl FnMut(&mut [Message], Bytes)) -> (Bytes, u64) {
        let Self { outbox, bursts } = self;
        outbox.sort_by_key(|message| (message.form.buffer, message.start, message.key));
        // Receivers that want overlapping words, such as halos, can all listen to one pass over them.
        bursts.clear();
        let (mut start, mut sends) = (0, 0);
        while let Some(first) = outbox.get(start) {
            let (mut end, mut span_end, mut apart) =
                (start, first.start + first.form.span, Bytes::ZERO);
            while let Some(next) = outbox
                .get(end)
                .filter(|next| next.form.buffer == first.form.buffer && next.start < span_end)
            {
                if end == start || next.key != outbox[end - 1].key {
                    (apart, sends) = (apart + next.form.bytes, sends + 1);
                }
                (end, span_end) = (end + 1, span_end.max(next.start + next.form.span));
            }
            bursts.push((apart.min(span_end - first.start), start..end));
            start = end;
        }
        // Shortest first, which keeps the fewest receivers waiting.
        bursts.sort_by_key(|(bytes, _)| *bytes);
        let mut total = Bytes::ZERO;
        for (bytes, messages) in bursts.drain(..) {
            total += bytes;
            outbox[messages].chunk_by_mut(|a, b| a.key == b.key).for_each(|x| sent(x, total));
        }
        (total, sends)
    }
}
