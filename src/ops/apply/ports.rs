//! Gives a team the ports that it lacks.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

use crate::base::error::{Error, Result};
use crate::machine::Machine;
use crate::model::ports::{self, Ports, RANGE};
use crate::model::team_info::TeamInfo;
use crate::store::{TeamDir, TeamInfoFile};

/// Adds a port for each of `wanted` that has none. No team that is up has it, and nothing on this computer is bound to it.
pub fn add_missing(machine: &dyn Machine, dir: &TeamDir, wanted: &BTreeSet<String>, own: &mut Ports) -> Result<()> {
    let mut taken: BTreeSet<u16> = own.values().copied().collect();
    for other in machine.team_dirs()? {
        // A team of a newer ensemble must not keep this one from starting.
        let info = TeamInfo::read(&other).ok().flatten().filter(TeamInfo::is_up);
        taken.extend(info.into_iter().flat_map(|info| info.ports.into_values()));
    }
    let none_left = || {
        Error::failed(format!("no port from {} to {} is free", RANGE.start, RANGE.end - 1))
            .hint("take down a team that has `ports`, or ask for fewer")
    };
    for key in wanted {
        if !own.contains_key(key) {
            let seed = dir.path().as_os_str().as_encoded_bytes();
            let port = ports::choose(seed, key, &taken, is_free).ok_or_else(none_left)?;
            taken.insert(port);
            own.insert(key.clone(), port);
        }
    }
    Ok(())
}

/// Binding to every address fails if any has the port. Nothing listens, so nothing can connect meanwhile.
fn is_free(port: u16) -> bool {
    let addresses = [SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)), SocketAddr::from((Ipv6Addr::UNSPECIFIED, port))];
    let bind =
        |address: SocketAddr| Socket::new(Domain::for_address(address), Type::STREAM, None)?.bind(&address.into());
    // Any other error says that the system lacks this kind of address.
    !addresses.into_iter().any(|address| bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrInUse))
}
