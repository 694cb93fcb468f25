//! libp2p's CBOR codec, with a reader that tells a sender's faults from those of a bad link.

use std::io;

use cbor4ii::core::error::DecodeError::Eof;
use cbor4ii::serde::DecodeError;
use futures::{AsyncRead, AsyncReadExt, AsyncWrite};
use libp2p::StreamProtocol;
use libp2p::request_response::{self, cbor};

use super::{Lane, Request, Response};

#[derive(Debug, thiserror::Error)]
pub enum Nonsense {
    #[error("sent a request of more than {0} bytes")]
    Oversized(u64),
    #[error("sent a malformed request")]
    Malformed,
}

/// Nonsense travels as a request, because libp2p reports no error in reading one.
pub type Received = Result<Request, Nonsense>;

#[derive(Clone)]
pub struct Codec(Lane, cbor::codec::Codec<Request, Response>);

impl Codec {
    pub fn new(lane: Lane) -> Self {
        Self(lane, cbor::codec::Codec::default().set_response_size_maximum(lane.size_limits().1))
    }
}

impl request_response::Codec for Codec {
    type Protocol = StreamProtocol;
    type Request = Received;
    type Response = Response;

    async fn read_request<T: AsyncRead + Unpin + Send>(
        &mut self,
        _: &StreamProtocol,
        stream: &mut T,
    ) -> io::Result<Received> {
        let (limit, mut bytes) = (self.0.size_limits().0, Vec::new());
        if stream.take(limit + 1).read_to_end(&mut bytes).await? as u64 > limit {
            return Ok(Err(Nonsense::Oversized(limit)));
        }
        match cbor4ii::serde::from_slice::<Request>(&bytes) {
            Ok(request) if request.lane() == self.0 => Ok(Ok(request)),
            Err(DecodeError::Core(Eof { .. })) => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(Err(Nonsense::Malformed)),
        }
    }

    async fn read_response<T: AsyncRead + Unpin + Send>(
        &mut self,
        protocol: &StreamProtocol,
        stream: &mut T,
    ) -> io::Result<Response> {
        self.1.read_response(protocol, stream).await
    }

    async fn write_request<T: AsyncWrite + Unpin + Send>(
        &mut self,
        protocol: &StreamProtocol,
        stream: &mut T,
        request: Received,
    ) -> io::Result<()> {
        self.1.write_request(protocol, stream, request.map_err(io::Error::other)?).await
    }

    async fn write_response<T: AsyncWrite + Unpin + Send>(
        &mut self,
        protocol: &StreamProtocol,
        stream: &mut T,
        response: Response,
    ) -> io::Result<()> {
        self.1.write_response(protocol, stream, response).await
    }
}
