//! Dialling by name. libp2p reads the system's DNS settings once, when its transport is made. A laptop's settings change
//! with its network, and a service may start before it has any, so here each dial by name gets a transport of its own.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use libp2p::core::transport::{DialOpts, ListenerId, TransportEvent};
use libp2p::multiaddr::Protocol::{Dns, Dns4, Dns6, Dnsaddr};
use libp2p::{Multiaddr, Transport, TransportError, dns};
use parking_lot::Mutex;

use super::transport::Connections;

#[derive(Clone)]
pub struct Resolving(Arc<Mutex<Connections>>);

impl Resolving {
    pub fn new(by_number: Connections) -> Self {
        Self(Arc::new(by_number.into()))
    }
}

impl Transport for Resolving {
    type Output = <Connections as Transport>::Output;
    type Error = io::Error;
    type ListenerUpgrade = <Connections as Transport>::ListenerUpgrade;
    type Dial = <Connections as Transport>::Dial;

    fn dial(&mut self, address: Multiaddr, options: DialOpts) -> Result<Self::Dial, TransportError<io::Error>> {
        if !address.iter().any(|part| matches!(part, Dns(_) | Dns4(_) | Dns6(_) | Dnsaddr(_))) {
            return self.0.lock().dial(address, options);
        }
        let inner = self.clone();
        let by_name = async move {
            // Reading a long hosts file would hold up the node's one thread.
            let resolver = tokio::task::spawn_blocking(|| dns::tokio::Transport::system(inner)).await?;
            let mut resolver =
                resolver.map_err(|error| io::Error::other(format!("this machine has no DNS server ({error})")))?;
            resolver.dial(address, options).map_err(io::Error::other)?.await.map_err(io::Error::other)
        };
        Ok(by_name.boxed())
    }

    fn listen_on(&mut self, id: ListenerId, address: Multiaddr) -> Result<(), TransportError<io::Error>> {
        self.0.lock().listen_on(id, address)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.0.lock().remove_listener(id)
    }

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        Pin::new(&mut *self.0.lock()).poll(cx)
    }
}
