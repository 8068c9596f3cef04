//! Splitting a list over requests that each stay within the limits.

use decent_protocol::wire::MAX_BATCH;
use serde::Serialize;

/// Well under the limit on a request, which also holds the envelope.
const BATCH_BYTES: usize = 1 << 20;

/// Groups items so that the part of them that is sent makes a request of moderate size.
pub fn by_size<T, S: Serialize>(
    items: impl IntoIterator<Item = T>,
    sent: impl Fn(&T) -> &S,
) -> Vec<Vec<T>> {
    let (mut batches, mut bytes) = (Vec::<Vec<T>>::new(), 0);
    for item in items {
        let size = serde_json::to_vec(sent(&item)).map_or(0, |json| json.len());
        match batches
            .last_mut()
            .filter(|batch| batch.len() < MAX_BATCH && bytes + size <= BATCH_BYTES)
        {
            Some(batch) => batch.push(item),
            None => {
                batches.push(vec![item]);
                bytes = 0;
            }
        }
        bytes += size;
    }
    batches
}
