//! The DNS servers that the agent asks. Kubelet writes them from its `resolvConf`, which the runtime may not use.

use std::net::IpAddr;

/// As in the C library and in Go.
const MAX_SERVERS: usize = 3;

pub fn of_agent() -> Vec<IpAddr> {
    parse(&std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default())
}

pub fn parse(text: &str) -> Vec<IpAddr> {
    let servers = text.lines().filter_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok());
    servers.take(MAX_SERVERS).collect()
}

#[test]
fn servers_are_read_as_kubelet_writes_them() {
    let servers = parse("search example.test\nnameserver 192.0.2.53\nnameserver 2001:db8::53\noptions ndots:1\n");
    assert_eq!(servers, ["192.0.2.53".parse::<IpAddr>().unwrap(), "2001:db8::53".parse().unwrap()]);
}
