//! TCP that dials from a new port where the listening one is refused.
//!
//! libp2p dials from the port that it listens on, which hole punching needs. Wine never allows that, and Windows does
//! not while an earlier connection between the same two ports lingers. libp2p tries again only on Unix's error for it.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use libp2p::core::transport::{DialOpts, ListenerId, PortUse, TransportEvent};
use libp2p::tcp::tokio::Transport as Tcp;
use libp2p::{Multiaddr, Transport, TransportError};

pub struct AnyPort(pub Tcp);

impl Transport for AnyPort {
    type Output = <Tcp as Transport>::Output;
    type Error = io::Error;
    type ListenerUpgrade = <Tcp as Transport>::ListenerUpgrade;
    type Dial = <Tcp as Transport>::Dial;

    fn dial(&mut self, address: Multiaddr, options: DialOpts) -> Result<Self::Dial, TransportError<io::Error>> {
        let as_asked = self.0.dial(address.clone(), options)?;
        // A dial sends nothing until it is awaited.
        let from_new_port = self.0.dial(address, DialOpts { port_use: PortUse::New, ..options })?;
        let either = async move {
            match as_asked.await {
                Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::AddrInUse) => {
                    from_new_port.await
                }
                outcome => outcome,
            }
        };
        Ok(either.boxed())
    }

    fn listen_on(&mut self, id: ListenerId, address: Multiaddr) -> Result<(), TransportError<io::Error>> {
        self.0.listen_on(id, address)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.0.remove_listener(id)
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        Pin::new(&mut self.0).poll(cx)
    }
}
