//! Chooses how a file's content is kept: as the file itself if that is safe, and otherwise as a copy.

use std::io;

use super::content_dir::{ContentDir, MAX_PACKED_BYTES};
use super::context::{ChangeContext, KeepMethod, NotRecorded};
use super::room::{Admission, Reservation, Room};
use crate::access::Problem;
use crate::history::record::{ChangeId, Kept};
use crate::history::snapshot::FileWithStat;

/// The two directories for a history's kept content.
pub struct ContentDirs {
    pub work: ContentDir,
    pub bulk: ContentDir,
}

impl ContentDirs {
    pub fn open(Room { folder, writer, .. }: &Room) -> io::Result<Self> {
        Ok(Self { work: ContentDir::open(folder, false, *writer)?, bulk: ContentDir::open(folder, true, *writer)? })
    }

    pub fn of(&self, is_bulk: bool) -> &ContentDir {
        if is_bulk { &self.bulk } else { &self.work }
    }

    /// Keeps a regular file's content, and gives where it is and the room that it takes. If the file is to be moved,
    /// this only prepares its place, and the caller renames it.
    pub fn keep(
        &self,
        room: &Room,
        id: ChangeId,
        context: &ChangeContext,
        file: FileWithStat,
        method: KeepMethod,
    ) -> Result<(Kept, Reservation), NotRecorded> {
        let stat = file.stat;
        let is_bulk = context.bulk_depth > 0;
        let content_dir = self.of(is_bulk);
        // If the file has another name, that would show a count of links that is too high. Only package managers do
        // not mind that.
        let may_stay_linked = stat.stx_nlink == 1 || is_bulk;
        let is_copy = method == KeepMethod::Copy || !may_stay_linked || !content_dir.shares_mount_with(stat);
        let is_small = stat.stx_size <= MAX_PACKED_BYTES;
        if is_copy && !is_small && !context.may_wait {
            return Err(NotRecorded::MustWait);
        }

        let bytes = if is_copy && is_small { stat.stx_size } else { stat.stx_blocks * 512 };
        let reservation = Reservation { bytes, is_bulk, is_copy };
        self.reserve(room, reservation, context)?;

        let kept = match method {
            KeepMethod::Move if !is_copy => content_dir.make_subdirectory(id).map(|()| Kept::Moved),
            KeepMethod::Link if !is_copy => content_dir.link(id, file),
            _ => content_dir.copy(id, file),
        };
        let cause = match kept {
            Ok(kept) => return Ok((kept, reservation)),
            Err(cause) => cause,
        };
        room.release(reservation);
        if is_copy {
            Err(NotRecorded::CannotKeep(Problem::plain("it cannot be copied into the history").because(cause)))
        } else {
            self.keep(room, id, context, file, KeepMethod::Copy)
        }
    }

    /// Gets the room for some content. Only a thread that may wait discards other content for it.
    fn reserve(&self, room: &Room, reservation: Reservation, context: &ChangeContext) -> Result<(), NotRecorded> {
        let is_granted = match room.try_reserve(reservation) {
            Admission::Granted => true,
            Admission::Refused => false,
            Admission::NeedsDiscarding if context.may_wait => room.reserve_by_discarding(reservation, &self.bulk),
            Admission::NeedsDiscarding => return Err(NotRecorded::MustWait),
        };
        if is_granted { Ok(()) } else { Err(NotRecorded::CannotKeep(Problem::plain("the history has no room for it"))) }
    }
}
