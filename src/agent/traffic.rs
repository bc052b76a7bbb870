//! What the runtime's own connections receive, from Linux's `sock_diag`, which needs no privilege.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use jiff::Timestamp;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::model::sample::Traffic;

const WINDOW: Duration = Duration::from_secs(2);
const READ_DEADLINE: Duration = Duration::from_secs(1);
/// Runtimes run as root.
const RUNTIME_UID: u32 = 0;

// From linux/netlink.h, linux/inet_diag.h and linux/tcp.h.
const AF_NETLINK: i32 = 16;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const DUMP_REQUEST: u16 = 0x301;
const IPPROTO_TCP: u8 = 6;
const TCP_ESTABLISHED: u32 = 1;
const INET_DIAG_INFO: u16 = 2;
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = HEADER_BYTES + 56;
const SOCKET_BYTES: usize = 72;

struct Connection {
    peer: SocketAddr,
    uid: u32,
    cookie: u64,
    unread_bytes: u32,
    idle_millis: u32,
    bytes_received: u64,
}

/// `None` where the kernel doesn't tell.
pub async fn measure(peers: &[SocketAddr]) -> Option<Traffic> {
    let look = async || {
        let peers = peers.to_vec();
        spawn_blocking(move || connections(&peers, RUNTIME_UID)).await.ok()?.ok()
    };
    let before = look().await?;
    let started = Instant::now();
    if !before.is_empty() {
        sleep(WINDOW).await;
    }
    Some(compare(&before, &look().await?, started.elapsed()))
}

fn compare(before: &[Connection], after: &[Connection], window: Duration) -> Traffic {
    let earlier: HashMap<u64, u64> = before.iter().map(|it| (it.cookie, it.bytes_received)).collect();
    let new_bytes = |it: &Connection| it.bytes_received.saturating_sub(*earlier.get(&it.cookie).unwrap_or(&0));
    let idle_millis = |it: &Connection| if it.unread_bytes > 0 { 0 } else { it.idle_millis };
    Traffic {
        at: Timestamp::now(),
        connections: after.len(),
        bytes_received: after.iter().map(|it| it.bytes_received).sum(),
        bytes_per_second: (after.iter().map(new_bytes).sum::<u64>() as f64 / window.max(WINDOW).as_secs_f64()) as u64,
        idle_seconds: u64::from(after.iter().map(idle_millis).min().unwrap_or(0)) / 1000,
    }
}

fn connections(peers: &[SocketAddr], uid: u32) -> io::Result<Vec<Connection>> {
    let mut socket = Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, Some(Protocol::from(NETLINK_SOCK_DIAG)))?;
    socket.set_read_timeout(Some(READ_DEADLINE))?;
    let mut found = Vec::new();
    let mut buffer = vec![0; 32 << 10];
    for family in [AF_INET, AF_INET6] {
        socket.send(&request(family))?;
        'dump: loop {
            let length = socket.read(&mut buffer)?;
            for (kind, message) in records(&buffer[..length], message_header) {
                if kind != SOCK_DIAG_BY_FAMILY {
                    break 'dump;
                }
                found.extend(connection(message).filter(|it| it.uid == uid && peers.contains(&it.peer)));
            }
        }
    }
    Ok(found)
}

/// For all established TCP sockets of a family, with their `tcp_info`.
fn request(family: u8) -> Vec<u8> {
    let mut request = (REQUEST_BYTES as u32).to_ne_bytes().to_vec();
    request.extend([SOCK_DIAG_BY_FAMILY, DUMP_REQUEST].map(u16::to_ne_bytes).concat());
    request.resize(HEADER_BYTES, 0);
    request.extend([family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), 0]);
    request.extend((1_u32 << TCP_ESTABLISHED).to_ne_bytes());
    request.resize(REQUEST_BYTES, 0);
    request
}

/// Reads an `inet_diag_msg` and its `tcp_info`.
fn connection(message: &[u8]) -> Option<Connection> {
    let address = match *message.first()? {
        AF_INET => IpAddr::from(field::<4>(message, 24)?),
        _ => IpAddr::from(field::<16>(message, 24)?).to_canonical(),
    };
    let (_, info) =
        records(message.get(SOCKET_BYTES..)?, attribute_header).find(|(kind, _)| *kind == INET_DIAG_INFO)?;
    Some(Connection {
        peer: SocketAddr::new(address, u16::from_be_bytes(field(message, 6)?)),
        cookie: u64::from_ne_bytes(field(message, 44)?),
        unread_bytes: u32::from_ne_bytes(field(message, 56)?),
        uid: u32::from_ne_bytes(field(message, 64)?),
        idle_millis: u32::from_ne_bytes(field(info, 52)?),
        bytes_received: u64::from_ne_bytes(field(info, 128)?),
    })
}

/// A record's whole length, its type, and where its body starts.
type Header = (usize, u16, usize);

fn message_header(bytes: &[u8]) -> Option<Header> {
    Some((u32::from_ne_bytes(field(bytes, 0)?) as usize, u16::from_ne_bytes(field(bytes, 4)?), HEADER_BYTES))
}

fn attribute_header(bytes: &[u8]) -> Option<Header> {
    Some((u16::from_ne_bytes(field(bytes, 0)?).into(), u16::from_ne_bytes(field(bytes, 2)?), 4))
}

/// The type and the body of each of netlink's messages or attributes.
fn records(mut bytes: &[u8], header: fn(&[u8]) -> Option<Header>) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let (length, kind, start) = header(bytes)?;
        let body = bytes.get(start..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, body))
    })
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn the_kernel_tells_what_a_connection_has_received() {
        let uid = std::fs::metadata("/proc/self").unwrap().uid();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let peers = [listener.local_addr().unwrap()];
        let mut client = TcpStream::connect(peers[0]).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        let mut transfer = |length| {
            server.write_all(&vec![0; length]).unwrap();
            client.read_exact(&mut vec![0; length]).unwrap();
            connections(&peers, uid).unwrap()
        };
        let before = transfer(1000);
        let after = transfer(6000);
        let Traffic { connections: count, bytes_received, bytes_per_second, .. } = compare(&before, &after, WINDOW);
        assert_eq!((count, bytes_received, bytes_per_second), (1, 7000, 3000));
        assert!(connections(&peers, uid + 1).unwrap().is_empty());
    }
}
