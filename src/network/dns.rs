//! The resolver inside the sandbox. It asks no other resolver, since a lookup could carry data out.

use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use super::names::StandInAddresses;
use crate::access::Host;

/// No query about one name is longer.
pub const MAX_QUERY_BYTES: usize = 1232;
const SECONDS_TO_LIVE: u32 = 3600;

/// The reply to a query, or `None` if the query is malformed. A name has one IPv4 address, and no other record.
pub fn reply_to(query: &[u8], names: &StandInAddresses) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    let [question] = &query.questions[..] else { return None };
    if query.has_flags(PacketFlag::RESPONSE) || query.opcode() != OPCODE::StandardQuery {
        return None;
    }
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    match Host::parse(&question.qname.to_string()) {
        Err(_) | Ok(Host::Address(_)) => *reply.rcode_mut() = RCODE::NameError,
        Ok(_) if question.qtype != QTYPE::TYPE(TYPE::A) => {}
        Ok(name) => {
            let address = if name.is_localhost() { Some(Ipv4Addr::LOCALHOST) } else { names.stand_in_for(&name) };
            if let Some(address) = address {
                let data = RData::A(address.into());
                reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, SECONDS_TO_LIVE, data));
            } else {
                *reply.rcode_mut() = RCODE::Refused;
            }
        }
    }
    reply.build_bytes_vec_compressed().ok()
}
