//! Chooses how a file's content is kept: the file itself if that is safe, and else a copy.

use std::io;

use super::act::{Act, Obstacle, Taking};
use super::room::{Claim, Room};
use super::shelf::{MOST_PACKED, Shelf};
use crate::access::Problem;
use crate::history::record::{ChangeId, Kept};
use crate::history::snapshot::Found;

pub struct Shelves {
    pub work: Shelf,
    pub bulk: Shelf,
}

impl Shelves {
    pub fn open(Room { folder, writer, .. }: &Room) -> io::Result<Self> {
        Ok(Self { work: Shelf::open(folder, false, *writer)?, bulk: Shelf::open(folder, true, *writer)? })
    }

    pub fn of(&self, is_bulk: bool) -> &Shelf {
        if is_bulk { &self.bulk } else { &self.work }
    }

    /// Puts a regular file's content on a shelf or, for [`Taking::Move`], makes room for it there.
    pub fn keep(
        &self,
        room: &Room,
        id: ChangeId,
        act: &Act,
        found: Found,
        taking: Taking,
    ) -> Result<(Kept, Claim), Obstacle> {
        let (stat, is_bulk) = (found.stat, act.bulk > 0);
        let shelf = self.of(is_bulk);
        // Another name would show a count of links that is too high, which only package managers do not mind.
        let is_whole = taking != Taking::Copy && (stat.stx_nlink == 1 || is_bulk) && shelf.can_take_whole(stat);
        let is_small = stat.stx_size <= MOST_PACKED;
        if !is_whole && !is_small && !act.may_wait {
            return Err(Obstacle::MustWait);
        }
        let bytes = if is_small && !is_whole { stat.stx_size } else { stat.stx_blocks * 512 };
        let claim = Claim { bytes, is_bulk, is_copy: !is_whole };
        let is_granted = match room.try_claim(claim) {
            Some(is_granted) => is_granted,
            None if act.may_wait => room.claim_by_discarding(claim, &self.bulk),
            None => return Err(Obstacle::MustWait),
        };
        if !is_granted {
            return Err(Obstacle::CannotKeep(Problem::plain("the history has no room for it")));
        }
        let kept = match taking {
            Taking::Move if is_whole => shelf.make_box(id).map(|()| Kept::Moved),
            Taking::Link if is_whole => shelf.link(id, found),
            _ => shelf.copy(id, found),
        };
        match kept.inspect_err(|_| room.release(claim)) {
            Ok(kept) => Ok((kept, claim)),
            Err(_) if is_whole => self.keep(room, id, act, found, Taking::Copy),
            Err(cause) => {
                Err(Obstacle::CannotKeep(Problem::plain("it cannot be copied into the history").because(cause)))
            }
        }
    }
}
