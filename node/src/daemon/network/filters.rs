//! Two behaviours that hold libp2p's own protocols to the tiers of the grid.

use std::collections::HashSet;
use std::convert::Infallible;
use std::task::{Context, Poll};

use either::Either;
use libp2p::core::Endpoint;
use libp2p::core::transport::PortUse;
use libp2p::swarm::behaviour::{AddressChange, ConnectionClosed, ConnectionEstablished};
use libp2p::swarm::{
    ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, THandler, THandlerInEvent, THandlerOutEvent, ToSwarm,
    dummy,
};
use libp2p::{Multiaddr, PeerId};

/// Stops Kademlia from dialling every member that it hears of. Its dials are those that name no address.
#[derive(Default)]
pub struct DialFilter {
    /// `None` lets every dial through.
    pub only: Option<HashSet<PeerId>>,
}

impl NetworkBehaviour for DialFilter {
    type ConnectionHandler = dummy::ConnectionHandler;
    type ToSwarm = Infallible;

    fn handle_pending_outbound_connection(
        &mut self,
        _: ConnectionId,
        peer: Option<PeerId>,
        addresses: &[Multiaddr],
        _: Endpoint,
    ) -> Result<Vec<Multiaddr>, ConnectionDenied> {
        match (&self.only, peer) {
            (Some(only), Some(peer)) if addresses.is_empty() && !only.contains(&peer) => {
                Err(ConnectionDenied::new("a volunteer dials only the members that it has chosen"))
            }
            _ => Ok(Vec::new()),
        }
    }

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        Ok(dummy::ConnectionHandler)
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        Ok(dummy::ConnectionHandler)
    }

    fn on_swarm_event(&mut self, _: FromSwarm) {}

    fn on_connection_handler_event(&mut self, _: PeerId, _: ConnectionId, event: Infallible) {
        match event {}
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Infallible, Infallible>> {
        Poll::Pending
    }
}

/// A behaviour that never learns of the connections to some peers, so it neither tells them anything nor hears them.
pub struct PeerFilter<B> {
    pub inner: B,
    pub excludes: Box<dyn Fn(&PeerId) -> bool + Send>,
    included: HashSet<ConnectionId>,
}

impl<B: NetworkBehaviour> PeerFilter<B> {
    pub fn new(inner: B) -> Self {
        Self { inner, excludes: Box::new(|_| false), included: HashSet::new() }
    }

    fn handler(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        make: impl FnOnce(&mut B) -> Result<THandler<B>, ConnectionDenied>,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        if (self.excludes)(&peer) {
            return Ok(Either::Right(dummy::ConnectionHandler));
        }
        make(&mut self.inner).map(Either::Left).inspect(|_| _ = self.included.insert(id))
    }
}

impl<B: NetworkBehaviour> NetworkBehaviour for PeerFilter<B> {
    type ConnectionHandler = Either<THandler<B>, dummy::ConnectionHandler>;
    type ToSwarm = B::ToSwarm;

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.handler(id, peer, |inner| inner.handle_established_inbound_connection(id, peer, local, remote))
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role: Endpoint,
        port: PortUse,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.handler(id, peer, |inner| inner.handle_established_outbound_connection(id, peer, address, role, port))
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        let is_included = match event {
            FromSwarm::ConnectionEstablished(ConnectionEstablished { connection_id, .. })
            | FromSwarm::AddressChange(AddressChange { connection_id, .. }) => self.included.contains(&connection_id),
            FromSwarm::ConnectionClosed(ConnectionClosed { connection_id, .. }) => self.included.remove(&connection_id),
            _ => true,
        };
        if is_included {
            self.inner.on_swarm_event(event);
        }
    }

    fn on_connection_handler_event(&mut self, peer: PeerId, id: ConnectionId, event: THandlerOutEvent<Self>) {
        let Either::Left(event) = event;
        self.inner.on_connection_handler_event(peer, id, event);
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<B::ToSwarm, THandlerInEvent<Self>>> {
        self.inner.poll(cx).map(|event| event.map_in(Either::Left))
    }
}
