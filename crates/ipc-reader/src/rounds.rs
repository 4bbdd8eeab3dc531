//! Work that goes in rounds: ask for ranges, get their bytes, and perhaps ask for more.
//!
//! Inside the crate, unfinished work is a [`Partial`]: the rest of a function, to be called once the
//! ranges that it asked for have come. Work that is combined with [`Partial::all`] shares its rounds,
//! so the number of rounds is the depth of the dependent reads and not their count.

use std::mem;
use std::ops::Range;

use crate::error::ensure;
use crate::{Bookmark, Bytes, CompressedBuffer, Result};

/// One range that a decoder needs.
#[derive(Debug, Clone)]
pub struct Need {
    /// A range of the file or, if `compressed` is set, of that buffer's decompressed bytes. Never empty.
    pub bytes: Range<u64>,
    /// The compressed buffer that the range is in.
    pub compressed: Option<CompressedBuffer>,
    /// The decoder expects to write to these bytes, and will copy them unless they are [`Bytes::Owned`].
    pub in_place: bool,
}

/// What a finished decoder did besides its result.
#[derive(Debug, Default)]
pub struct Tally {
    /// Bytes moved within lent memory, or out of it.
    pub copied_bytes: usize,
    /// Bytes that the result holds on the heap.
    pub heap_bytes: usize,
    /// Hints for decoding the rows that follow.
    pub bookmarks: Vec<Bookmark>,
}

impl Tally {
    pub(crate) fn add_heap_copy(&mut self, bytes: usize) {
        self.copied_bytes += bytes;
        self.heap_bytes += bytes;
    }
}

/// Where work stands after a round.
pub enum Step<'a, T> {
    /// It needs more ranges.
    Need(Decoder<'a, T>),
    /// It is done.
    Done(T, Tally),
}

/// Work that is waiting for bytes.
pub struct Decoder<'a, T> {
    rest: Rest<'a, T>,
    round: Round,
}

impl<'a, T> Decoder<'a, T> {
    /// The ranges that this round needs.
    pub fn needs(&self) -> &[Need] {
        &self.round.needs
    }

    /// Goes on, given the bytes of each need, in order.
    pub fn supply(mut self, lent: impl IntoIterator<Item = Bytes>) -> Result<Step<'a, T>> {
        self.round.lent.clear();
        self.round.lent.extend(lent.into_iter().map(Some));
        let lengths = self.round.lent.iter().flatten().map(|bytes| bytes.len() as u64);
        let whole = lengths.eq(self.round.needs.drain(..).map(|need| need.bytes.end - need.bytes.start));
        ensure!(whole, "a read returned other bytes than were asked for");
        let partial = (self.rest)(&mut self.round)?;
        Ok(self.round.into_step(partial))
    }
}

impl<'a, T> Step<'a, T> {
    pub(crate) fn start(first: impl FnOnce(&mut Round) -> Result<Partial<'a, T>>) -> Result<Self> {
        let mut round = Round::default();
        let partial = first(&mut round)?;
        Ok(round.into_step(partial))
    }

    /// Runs every round, with a source that has the bytes at hand.
    pub fn finish<E: From<crate::Error>>(
        mut self,
        mut serve: impl FnMut(&Need) -> Result<Bytes, E>,
    ) -> Result<(T, Tally), E> {
        loop {
            match self {
                Self::Done(result, tally) => return Ok((result, tally)),
                Self::Need(decoder) => {
                    let lent: smallvec::SmallVec<[Bytes; 2]> =
                        decoder.needs().iter().map(&mut serve).collect::<Result<_, E>>()?;
                    self = decoder.supply(lent)?;
                }
            }
        }
    }
}

/// The claim to a range's bytes, good in the round after it was asked for.
#[derive(Debug, Default)]
pub(crate) struct Slot(Option<usize>);

#[derive(Default)]
pub(crate) struct Round {
    needs: Vec<Need>,
    lent: Vec<Option<Bytes>>,
    pub(crate) tally: Tally,
}

impl Round {
    pub(crate) fn ask(&mut self, bytes: Range<u64>, compressed: Option<CompressedBuffer>, in_place: bool) -> Slot {
        if bytes.is_empty() {
            return Slot(None);
        }
        self.needs.push(Need { bytes, compressed, in_place });
        Slot(Some(self.needs.len() - 1))
    }

    pub(crate) fn ask_file(&mut self, bytes: Range<u64>) -> Slot {
        self.ask(bytes, None, false)
    }

    pub(crate) fn take(&mut self, slot: Slot) -> Bytes {
        slot.0.and_then(|index| self.lent.get_mut(index)?.take()).unwrap_or_default()
    }

    fn into_step<T>(mut self, partial: Partial<'_, T>) -> Step<'_, T> {
        match partial {
            Partial::Done(result) => Step::Done(result, mem::take(&mut self.tally)),
            Partial::Waiting(rest) => Step::Need(Decoder { rest, round: self }),
        }
    }
}

type Rest<'a, T> = Box<dyn FnOnce(&mut Round) -> Result<Partial<'a, T>> + Send + 'a>;

pub(crate) enum Partial<'a, T> {
    Done(T),
    Waiting(Rest<'a, T>),
}

impl<'a, T: Send + 'a> Partial<'a, T> {
    /// Calls `rest` in the next round.
    pub(crate) fn next(rest: impl FnOnce(&mut Round) -> Result<Self> + Send + 'a) -> Result<Self> {
        Ok(Self::Waiting(Box::new(rest)))
    }

    /// Calls `rest` with the result, in the round that produces it.
    pub(crate) fn then<U: Send + 'a>(
        self,
        round: &mut Round,
        rest: impl FnOnce(T, &mut Round) -> Result<Partial<'a, U>> + Send + 'a,
    ) -> Result<Partial<'a, U>> {
        match self {
            Self::Done(result) => rest(result, round),
            Self::Waiting(first) => Partial::next(move |round| first(round)?.then(round, rest)),
        }
    }

    pub(crate) fn all(parts: Vec<Self>) -> Partial<'a, Vec<T>> {
        if parts.iter().all(|part| matches!(part, Self::Done(_))) {
            let done =
                parts.into_iter().filter_map(|part| if let Self::Done(result) = part { Some(result) } else { None });
            return Partial::Done(done.collect());
        }
        Partial::Waiting(Box::new(move |round| {
            let advanced =
                parts.into_iter().map(|part| if let Self::Waiting(rest) = part { rest(round) } else { Ok(part) });
            Ok(Self::all(advanced.collect::<Result<_>>()?))
        }))
    }
}
