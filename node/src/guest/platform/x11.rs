//! Input under a local X server, from its screen saver extension.

use std::borrow::Cow;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use x11rb_protocol::connect::Connect;
use x11rb_protocol::parse_display::{ConnectAddress, parse_display};
use x11rb_protocol::protocol::screensaver::{QueryInfoReply, QueryInfoRequest, X11_EXTENSION_NAME};
use x11rb_protocol::protocol::xproto::{QueryExtensionReply, QueryExtensionRequest};
use x11rb_protocol::x11_utils::TryParse;
use x11rb_protocol::xauth::Family;

use super::Desktop;

const PATIENCE: Duration = Duration::from_secs(1);
/// The size of errors, of events, and of both replies that are asked for here.
const PACKET_BYTES: usize = 32;

pub fn connect() -> Option<Desktop> {
    let display = parse_display(None).ok()?;
    let mut server = display.connect_instruction().find_map(|address| match address {
        ConnectAddress::Socket(path) => UnixStream::connect(path).ok(),
        _ => None,
    })?;
    server.set_read_timeout(Some(PATIENCE)).ok()?;
    let host = sysinfo::System::host_name().ok()?;
    let (mut handshake, greeting) = Connect::new(Family::LOCAL, host.as_bytes(), display.display).ok()?;
    server.write_all(&greeting).ok()?;
    loop {
        let count = server.read(handshake.buffer()).ok().filter(|&count| count > 0)?;
        if handshake.advance(count) {
            break;
        }
    }
    let drawable = handshake.into_setup().ok()?.roots.first()?.root;
    let request = QueryExtensionRequest { name: X11_EXTENSION_NAME.as_bytes().into() };
    let extension: QueryExtensionReply = ask(&mut server, &request.serialize().0)?;
    extension.present.then_some(Box::new(move |_| {
        let request = QueryInfoRequest { drawable }.serialize(extension.major_opcode).0;
        let info: QueryInfoReply = ask(&mut server, &request)?;
        Some(Duration::from_millis(info.ms_since_user_input.into()))
    }))
}

fn ask<Reply: TryParse>(server: &mut UnixStream, request: &[Cow<[u8]>]) -> Option<Reply> {
    server.write_all(&request.concat()).ok()?;
    let mut packet = [0; PACKET_BYTES];
    loop {
        server.read_exact(&mut packet).ok()?;
        // Kinds 0 and 1 are an error and a reply. Every client gets some events unasked.
        if packet[0] <= 1 {
            return Reply::try_parse(&packet).ok().map(|(reply, _)| reply);
        }
    }
}
