//! In a file, `{"index": n}` counts from the file's first job. The daemon counts from the first job of a chunk.

use crate::job::{JobId, JobSpec, State};
use crate::problem::Problem;
use crate::protocol::Receipt;

/// Rewrites the parents of the file's job `place` for the chunk that begins with job `chunk_start`.
/// `receipts` are those of the earlier chunks, and are empty in a dry run.
pub fn translate(job: &mut JobSpec, place: usize, chunk_start: usize, receipts: &[Receipt]) -> Result<(), Problem> {
    // The daemon may be sent fewer parents than the line has, so it cannot be left to count them.
    job.check_parent_count()?;
    for parents in [&mut job.after, &mut job.after_any].into_iter().flatten() {
        for parent in std::mem::take(&mut parents.0) {
            let Some(index) = parent.batch_index().map(|index| index as usize) else {
                parents.0.push(parent);
                continue;
            };
            if index >= place {
                let message = format!("index {index} is not an earlier job of this file, which counts from 0");
                return Err(Problem::invalid("after", message));
            }
            if index >= chunk_start {
                parents.0.push(JobId::in_batch((index - chunk_start) as u32));
                continue;
            }
            match receipts.get(index) {
                // A dry run has checked that job already, and has no id for it.
                None => {}
                // The parent has already succeeded, and may have been removed, so it is left out.
                Some(Receipt { duplicate: true, state: Some(State::Succeeded), .. }) => {}
                Some(receipt) => parents.0.push(receipt.id),
            }
        }
    }
    Ok(())
}
