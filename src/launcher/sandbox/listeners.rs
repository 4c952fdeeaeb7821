//! Passes TCP listeners from a sandbox's network namespace to threadcrew.
//!
//! A socket stays in the namespace in which it was created, so threadcrew accepts the sandbox's connections directly,
//! and no forwarding process runs in the sandbox.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    net::TcpListener,
    os::fd::AsFd,
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use tokio::{io::Interest, net::UnixStream};

use crate::launcher::proxy::LOOPBACK_ADDRESSES;

const CONTROL_BUFFER_SIZE: usize = rustix::cmsg_space!(ScmRights(1));
const RECEIVE_FLAGS: RecvFlags = cfg_select! {
    target_os = "linux" => RecvFlags::CMSG_CLOEXEC,
    _ => RecvFlags::empty(),
};

/// Binds each of `ports` on the loopback addresses, and sends the listeners over stdin, which must be a Unix socket.
/// Runs in the sandbox, before its command.
pub fn send_listeners(ports: &[u16]) -> io::Result<()> {
    for (port, ip) in ports.iter().flat_map(|port| LOOPBACK_ADDRESSES.map(|ip| (*port, ip))) {
        let listener = match TcpListener::bind((ip, port)) {
            Ok(listener) => listener,
            // The kernel may have IPv6 disabled.
            Err(_) if ip.is_ipv6() => continue,
            Err(error) => {
                return Err(io::Error::other(format!("cannot listen on port {port} in the sandbox: {error}")));
            }
        };
        let (descriptors, mut buffer) = ([listener.as_fd()], [MaybeUninit::uninit(); CONTROL_BUFFER_SIZE]);
        let mut control = SendAncillaryBuffer::new(&mut buffer);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(io::stdin(), &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    }
    Ok(())
}

/// Receives the next listener from [`send_listeners`]. Returns `None` at the end of `channel`.
pub async fn receive_listener(channel: &UnixStream) -> io::Result<Option<tokio::net::TcpListener>> {
    let receive_descriptor = || {
        let mut buffer = [MaybeUninit::uninit(); CONTROL_BUFFER_SIZE];
        let mut control = RecvAncillaryBuffer::new(&mut buffer);
        let byte_count = recvmsg(channel, &mut [IoSliceMut::new(&mut [0])], &mut control, RECEIVE_FLAGS)?.bytes;
        match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut descriptors)) => Ok(descriptors.next()),
            _ if byte_count == 0 => Ok(None),
            _ => Err(io::Error::other("the descriptor was discarded; raise threadcrew's limit on open files")),
        }
    };
    let Some(descriptor) = channel.async_io(Interest::READABLE, receive_descriptor).await? else { return Ok(None) };
    let listener = TcpListener::from(descriptor);
    listener.set_nonblocking(true)?;
    tokio::net::TcpListener::from_std(listener).map(Some)
}
