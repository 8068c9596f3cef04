//! One request or reply on a stream: a 16-bit tag, two 32-bit lengths, JSON, and a body of bytes.
//! A request's tag is the protocol's version. A reply's says whether it succeeded.

use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use serde::{Serialize, de::DeserializeOwned};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The other end understood, and says no.
    #[error("{0}")]
    Refused(String),
    /// It may work later. The request may or may not have been carried out.
    #[error("{0}")]
    Unavailable(String),
    /// Stored data is missing or damaged.
    #[error("{0}")]
    Lost(String),
}

impl Failure {
    pub fn refused(why: impl ToString) -> Self {
        Self::Refused(why.to_string())
    }

    pub fn unavailable(why: impl ToString) -> Self {
        Self::Unavailable(why.to_string())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(error)
    }
}

impl From<decent_store::Error> for Failure {
    fn from(error: decent_store::Error) -> Self {
        match error {
            _ if error.is_loss() => Self::Lost(error.to_string()),
            decent_store::Error::Io { .. } | decent_store::Error::Quota { .. } => {
                Self::unavailable(error)
            }
            _ => Self::refused(error),
        }
    }
}

/// A successful answer. It stays JSON, so that an operator can pass it on unread.
#[derive(Debug)]
pub struct Reply {
    pub(crate) json: Vec<u8>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn of(value: &impl Serialize) -> Result<Self, Failure> {
        Ok(Self {
            json: serde_json::to_vec(value).map_err(Failure::unavailable)?,
            body: Vec::new(),
        })
    }

    pub fn bytes(body: Vec<u8>) -> Self {
        Self { json: b"null".into(), body }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_slice(&self.json)
            .map_err(|error| Failure::unavailable(format!("an unreadable reply: {error}")))
    }
}

pub(crate) struct Frame {
    pub tag: u16,
    pub json: Vec<u8>,
    pub body: Vec<u8>,
}

impl Frame {
    pub async fn read(
        stream: &mut (impl AsyncRead + Unpin),
        most_json: usize,
        most_body: usize,
    ) -> Result<Self, Failure> {
        let mut head = [0; 10];
        stream.read_exact(&mut head).await?;
        let [t0, t1, j0, j1, j2, j3, b0, b1, b2, b3] = head;
        let lengths = [([j0, j1, j2, j3], most_json), ([b0, b1, b2, b3], most_body)]
            .map(|(length, most)| (u32::from_be_bytes(length) as usize, most));
        if let Some((length, most)) = lengths.iter().find(|(length, most)| length > most) {
            return Err(Failure::refused(format!(
                "a message of {length} bytes is above the limit of {most}"
            )));
        }
        let [mut json, mut body] = lengths.map(|(length, _)| vec![0; length]);
        stream.read_exact(&mut json).await?;
        stream.read_exact(&mut body).await?;
        Ok(Self { tag: u16::from_be_bytes([t0, t1]), json, body })
    }

    pub async fn write(&self, stream: &mut (impl AsyncWrite + Unpin)) -> std::io::Result<()> {
        let [json, body] = [&self.json, &self.body]
            .map(|part| u32::try_from(part.len()).unwrap_or(u32::MAX).to_be_bytes());
        stream.write_all(&[&self.tag.to_be_bytes()[..], &json, &body, &self.json].concat()).await?;
        if !self.body.is_empty() {
            stream.write_all(&self.body).await?;
        }
        stream.close().await
    }

    pub fn from_result(result: Result<Reply, Failure>) -> Self {
        match result {
            Ok(Reply { json, body }) => Self { tag: 0, json, body },
            Err(Failure::Refused(why)) => Self { tag: 1, json: Vec::new(), body: why.into() },
            Err(Failure::Unavailable(why)) => Self { tag: 2, json: Vec::new(), body: why.into() },
            Err(Failure::Lost(why)) => Self { tag: 3, json: Vec::new(), body: why.into() },
        }
    }

    pub fn into_result(self) -> Result<Reply, Failure> {
        let why = || decent_protocol::wire::brief(&String::from_utf8_lossy(&self.body));
        match self.tag {
            0 => Ok(Reply { json: self.json, body: self.body }),
            1 => Err(Failure::Refused(why())),
            3 => Err(Failure::Lost(why())),
            _ => Err(Failure::Unavailable(why())),
        }
    }
}
