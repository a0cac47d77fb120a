//! The messages of an exchange, kept compactly until each sender's are wanted together.
//!
//! An all-to-all has tens of millions. They are sorted by sender in batches that fit the host's
//! cache, and most differ from others only in where they start and in whom they are for.

use ipusim_machine::Bytes;
use ipusim_region::TileId;
use rustc_hash::FxHashMap;

use super::DeliveryId;
use crate::BufferId;
use crate::counting_sort::sort_by_number;

const BATCH: usize = 1 << 17;

/// Words that leave a tile.
#[derive(Clone, Copy)]
pub(crate) struct Message {
    /// Where in its buffer's block its first word is.
    pub start: Bytes,
    pub form: Form,
    pub to: Audience,
    /// Equal for messages of the same words, which are sent once.
    pub key: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    pub buffer: BufferId,
    /// From its first word to the end of its last.
    pub span: Bytes,
    pub bytes: Bytes,
    /// The runs that those are in, each of which is a message over the links.
    pub runs: u64,
    /// Whether it is whole vectors at both ends, as the full width of a shared bus needs.
    pub is_wide: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Audience {
    Tile(TileId),
    Multicast(DeliveryId),
}

#[derive(Clone, Copy)]
struct Stored {
    from: TileId,
    /// Its place among the batch's.
    form: u32,
    start: Bytes,
    to: Audience,
    key: u64,
}

#[derive(Default)]
struct Batch {
    messages: Vec<Stored>,
    forms: Vec<Form>,
}

#[derive(Default)]
pub(super) struct Outboxes {
    /// Each in order of sender.
    closed: Vec<Batch>,
    open: Batch,
    /// The place of each form of the open batch, and of the last one used.
    forms: FxHashMap<Form, u32>,
    recent: u32,
}

impl Outboxes {
    #[inline]
    pub fn push(&mut self, from: TileId, Message { start, form, to, key }: Message) {
        let Batch { messages, forms } = &mut self.open;
        if forms.get(self.recent as usize) != Some(&form) {
            self.recent = *self.forms.entry(form).or_insert_with(|| {
                forms.push(form);
                forms.len() as u32 - 1
            });
        }
        messages.push(Stored { from, form: self.recent, start, to, key });
        if messages.len() == BATCH {
            self.close();
        }
    }

    /// Adds the messages of `later`.
    pub fn append(&mut self, mut later: Self) {
        self.close();
        later.close();
        self.closed.append(&mut later.closed);
    }

    /// Makes all messages so far visible to [`Outboxes::senders`] and [`Outboxes::reader`].
    pub fn close(&mut self) {
        let mut batch = std::mem::take(&mut self.open);
        sort_by_number(&mut batch.messages, |message| message.from.0);
        self.closed.extend((!batch.messages.is_empty()).then_some(batch));
        self.forms.clear();
    }

    pub fn len(&self) -> usize {
        self.closed.iter().map(|batch| batch.messages.len()).sum()
    }

    /// The tiles that send, some of them more than once.
    pub fn senders(&self) -> impl Iterator<Item = TileId> {
        let runs = self.closed.iter().flat_map(|x| x.messages.chunk_by(|a, b| a.from == b.from));
        runs.map(|run| run[0].from)
    }

    /// A function that lists a tile's messages, in the order in which they were added. It must be
    /// called for each sender in turn, from `first` on.
    pub fn reader(&self, first: TileId) -> impl FnMut(TileId, &mut Vec<Message>) {
        let mut left = Vec::from_iter(self.closed.iter().map(|Batch { messages, forms }| {
            (&messages[messages.partition_point(|message| message.from < first)..], forms)
        }));
        move |tile, outbox| {
            outbox.clear();
            for (messages, forms) in &mut left {
                while let [Stored { from, form, start, to, key }, ref rest @ ..] = **messages
                    && from == tile
                {
                    outbox.push(Message { start, form: forms[form as usize], to, key });
                    *messages = rest;
                }
            }
        }
    }
}
