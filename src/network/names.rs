//! The stand-in addresses, by which the guard knows what name a connection is meant for.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::layout::{OWN_V4, STAND_INS};
use crate::access::Host;

/// The most names that one session can look up. None is ever forgotten, since a program may keep its address.
pub const MAX_NAMES: usize = 16_384;

/// The names that have been looked up, by their stand-in addresses. No other lock is taken while the table's is held.
#[derive(Default)]
pub struct StandInAddresses {
    table: Mutex<HashMap<Ipv4Addr, Host>>,
}

impl StandInAddresses {
    /// Gives a name's stand-in address, or `None` for a new name once the table is full.
    ///
    /// The address comes from the name's hash, or is the next free one after that. So a name has the same stand-in in
    /// each session, as a rule, which matters because programs such as ssh write it down.
    pub fn stand_in_for(&self, name: &Host) -> Option<Ipv4Addr> {
        let mut known = self.table.lock();
        let hash = Sha256::digest(name.to_string());
        let first = u32::from_be_bytes([0, hash[0], hash[1], hash[2]]);
        let address = (first..)
            .map(|number| Ipv4Addr::from_bits(STAND_INS.to_bits() | (number & 0xff_ffff)))
            .filter(|address| *address > OWN_V4)
            .find(|address| known.get(address).is_none_or(|holder| holder == name))?;
        if known.len() < MAX_NAMES {
            known.insert(address, name.clone());
        }
        known.contains_key(&address).then_some(address)
    }

    pub fn is_full(&self) -> bool {
        self.table.lock().len() == MAX_NAMES
    }

    /// The name that a stand-in was given for. Any other host stands for itself.
    pub fn meant_by(&self, host: Host) -> Host {
        match host {
            Host::Address(IpAddr::V4(address)) => self.table.lock().get(&address).cloned().unwrap_or(host),
            _ => host,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_names_share_an_address_and_a_full_table_keeps_those_it_has() {
        let names = StandInAddresses::default();
        let name = |number: usize| Host::Name(format!("n{number}.example"));
        let addresses: Vec<Ipv4Addr> = (0..MAX_NAMES).map(|at| names.stand_in_for(&name(at)).unwrap()).collect();
        assert_eq!(names.stand_in_for(&name(MAX_NAMES)), None);
        for (at, address) in addresses.into_iter().enumerate() {
            assert_eq!(names.stand_in_for(&name(at)), Some(address));
            assert_eq!(names.meant_by(IpAddr::from(address).into()), name(at));
        }
    }
}
