//! The order in which one tile sends its messages.

use std::ops::Range;

use ipusim_machine::Bytes;

use super::DeliveryId;
use crate::BufferId;

/// Words that leave a tile.
pub(crate) struct Message {
    pub buffer: BufferId,
    /// The words of the buffer's block that they come from.
    pub span: Range<Bytes>,
    pub bytes: Bytes,
    pub delivery: DeliveryId,
    /// Equal for messages that are one multicast.
    pub key: u64,
}

/// Sends a tile's messages, and gives the bytes and the number of sends that this takes. Raises
/// each delivery's entry in `sent_by` to the bytes that have gone once its messages have.
pub(super) fn send_all(outbox: &mut [Message], sent_by: &mut [Bytes]) -> (Bytes, u64) {
    outbox.sort_unstable_by_key(|message| (message.buffer, message.span.start, message.key));
    // Receivers that want overlapping words, such as halos, can all listen to one pass over them.
    let (mut bursts, mut sends) = (Vec::new(), 0);
    let mut start = 0;
    while let Some(first) = outbox.get(start) {
        let (mut end, mut span_end, mut apart) = (start, first.span.end, Bytes::ZERO);
        while let Some(next) =
            outbox.get(end).filter(|next| next.buffer == first.buffer && next.span.start < span_end)
        {
            if end == start || next.key != outbox[end - 1].key {
                (apart, sends) = (apart + next.bytes, sends + 1);
            }
            (end, span_end) = (end + 1, span_end.max(next.span.end));
        }
        bursts.push((apart.min(span_end - first.span.start), start..end));
        start = end;
    }
    // Shortest first, which keeps the fewest receivers waiting.
    bursts.sort_by_key(|(bytes, _)| *bytes);
    let mut total = Bytes::ZERO;
    for (bytes, messages) in bursts {
        total += bytes;
        for message in &outbox[messages] {
            let sent = &mut sent_by[message.delivery.index()];
            *sent = total.max(*sent);
        }
    }
    (total, sends)
}
