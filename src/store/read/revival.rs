//! Which jobs come back with a page of a `retry`: those of the page, and all that failed only for one of them.

use std::collections::{BTreeMap, BTreeSet};

use super::READ_BUDGET;
use crate::job::{JobId, Links, Parent, Profile, Route};
use crate::scheduler::Revival;
use crate::store::backend::{Detail, Reader, Select};
use crate::store::error::Result;
use crate::store::rows::{Summary, operations, summaries};

/// A job after 100,000 others is a dependent of each of their pages. They are retried from the lowest, so a look at
/// its highest few parents shows that it cannot come back yet, and its whole list is read only once.
const FEW: usize = 16;

#[derive(Default)]
pub struct Found {
    /// In the order of their ids, and so parents first.
    pub revivals: Vec<Revival>,
    /// The dependents that stay failed, each with a parent that keeps it so.
    pub blocked: Vec<(JobId, JobId)>,
    pub damaged: Vec<JobId>,
}

struct Edge {
    parent: Parent,
    is_unfinished: bool,
}

/// The edges of each job that have not been met, from its lowest parent.
type Graph = BTreeMap<JobId, Vec<Edge>>;

fn read_parents(reader: &mut dyn Reader, children: &[JobId], limit: usize, graph: &mut Graph) -> Result<()> {
    if children.is_empty() {
        return Ok(());
    }
    let mut found: Graph = children.iter().map(|child| (*child, Vec::new())).collect();
    reader.each(Select::Parents { children, limit }, |row| {
        let edges = found.entry(row.take()?).or_default();
        edges.push(Edge { parent: Parent { id: row.take()?, any: row.take()? }, is_unfinished: row.take()? });
        Ok(())
    })?;
    for (child, mut edges) in found {
        edges.sort_unstable_by_key(|edge| edge.parent.id);
        graph.insert(child, edges);
    }
    Ok(())
}

#[derive(Default)]
struct Closure {
    coming_back: BTreeSet<JobId>,
    blocked: Vec<(JobId, JobId)>,
}

/// A job comes back if each parent that has to succeed is unfinished, or about to be. The graph may have only the
/// highest edges of the jobs in `partial`.
fn closure(graph: &Graph, page: &BTreeSet<JobId>, partial: &BTreeSet<JobId>) -> Closure {
    let mut closure = Closure::default();
    for (id, edges) in graph {
        let comes_back = |edge: &Edge| closure.coming_back.contains(&edge.parent.id);
        if !page.contains(id) && !partial.contains(id) && !edges.iter().any(comes_back) {
            continue;
        }
        match edges.iter().find(|edge| !edge.parent.any && !edge.is_unfinished && !comes_back(edge)) {
            Some(edge) => closure.blocked.push((*id, edge.parent.id)),
            None => _ = closure.coming_back.insert(*id),
        }
    }
    closure
}

pub fn find(reader: &mut dyn Reader, ids: &[JobId]) -> Result<Found> {
    let mut jobs = summaries(reader, ids, Detail::Brief)?;
    jobs.retain(|job| job.end.is_some());
    let finals: Vec<_> = jobs.iter().map(|job| job.id).collect();
    let page: BTreeSet<_> = finals.iter().copied().collect();
    let mut graph = Graph::new();
    read_parents(reader, &finals, usize::MAX, &mut graph)?;

    let mut searched = BTreeSet::new();
    let mut partial = BTreeSet::new();
    // A search begins only at jobs that can come back, or a dead chain would be walked for each of its pages. What it
    // finds may let further jobs of the page come back, such as a cancelled one, whose dependents take another search.
    let Closure { coming_back, mut blocked } = loop {
        let so_far = closure(&graph, &page, &partial);
        let roots: Vec<_> = so_far.coming_back.intersection(&page).copied().filter(|id| searched.insert(*id)).collect();
        if roots.is_empty() {
            break so_far;
        }
        let mut dependents = reader.all(Select::Dependents(&roots), |row| row.take())?;
        dependents.retain(|id| !graph.contains_key(id));
        read_parents(reader, &dependents, FEW, &mut graph)?;
        partial.extend(dependents.into_iter().filter(|id| graph[id].len() == FEW));
        let likely = closure(&graph, &page, &partial).coming_back;
        let unsure: Vec<_> = partial.extract_if(.., |id| likely.contains(id)).collect();
        read_parents(reader, &unsure, usize::MAX, &mut graph)?;
    };

    // The scheduler itself refuses a job of the page that cannot come back, and says why.
    blocked.retain(|(id, _)| !page.contains(id));
    let others: Vec<_> = coming_back.difference(&page).copied().collect();
    jobs.extend(summaries(reader, &others, Detail::Brief)?);
    jobs.sort_unstable_by_key(|job| job.id);
    let mut found = Found { blocked, ..Found::default() };
    add_revivals(reader, &jobs, &graph, &mut found)?;
    Ok(found)
}

fn add_revivals(reader: &mut dyn Reader, mut jobs: &[Summary], graph: &Graph, found: &mut Found) -> Result<()> {
    while !jobs.is_empty() {
        let ids: Vec<_> = jobs.iter().take(8192).map(|job| job.id).collect();
        let operations = operations(reader, &ids, READ_BUDGET)?;
        let (read, rest) = jobs.split_at(operations.len().clamp(1, jobs.len()));
        jobs = rest;
        for (job, operation) in read.iter().zip(operations) {
            let Some((operation, end)) = operation.zip(job.end) else {
                found.damaged.push(job.id);
                continue;
            };
            let profile = Profile::of(&operation.spec, job.owner.clone(), job.hook_of.is_some());
            found.revivals.push(Revival {
                id: job.id,
                links: Links::of(&operation.spec, &profile),
                route: Route::of(&operation.spec, profile.own_role()),
                profile,
                priority: operation.spec.priority.unwrap_or_default(),
                attempts: end.attempts,
                state: end.cause.into(),
                parents: graph.get(&job.id).into_iter().flatten().map(|edge| edge.parent).collect(),
            });
        }
    }
    Ok(())
}
