//! Which worker reads which file.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedLeafExec, NetworkBoundaryExt, RouteTasksEvent,
    RouteTasksEventResponse, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse, ScaleUpLeafNodeHandler,
    WorkerResolver,
};
use ringscan_sql::ScanNode;
use twox_hash::XxHash64;
use url::Url;

use super::Members;
use super::codec::shared_name;
use super::fixes::pinned;

/// The place of the worker that scores highest for a file. Adding or losing a worker moves only its share.
fn owner(file: &Path, workers: &[Url]) -> Option<usize> {
    let seed = XxHash64::oneshot(0, shared_name(file).as_os_str().as_bytes());
    (0..workers.len()).max_by_key(|&at| XxHash64::oneshot(seed, workers[at].as_str().as_bytes()))
}

impl WorkerResolver for Members {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.alive.lock().clone())
    }
}

/// One task on every worker, even for a few files, since each file has to go to its own. The plan above a
/// scan of one partition counts on seeing all its rows, so that is never shared out.
pub(super) fn task_count(event: DesiredTaskCountEvent<'_>) -> Option<Result<DesiredTaskCountEventResponse>> {
    if let Some(pinned) = pinned::task_count(event) {
        return Some(pinned);
    }
    ScanNode::of(event.plan.as_ref())?;
    Some(Ok(match event.plan.properties().partitioning.partition_count() {
        1 => DesiredTaskCountEventResponse::maximum(1),
        _ => DesiredTaskCountEventResponse::desired(usize::from(u16::MAX)),
    }))
}

impl ScaleUpLeafNodeHandler for Members {
    /// However the list of workers has changed since the tasks were counted, each file is in exactly one share.
    fn handle(&self, event: ScaleUpLeafNodeEvent<'_>) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
        let scan = ScanNode::of(event.plan.as_ref())?;
        let workers: Vec<_> = self.alive.lock().iter().cycle().take(event.task_count).cloned().collect();
        let shares = workers
            .iter()
            .enumerate()
            .map(|(at, url)| scan.share(url.as_str(), |file| owner(file, &workers) == Some(at)));
        let leaf = DistributedLeafExec::try_new(Arc::clone(event.plan), shares);
        Some(leaf.map(|leaf| ScaleUpLeafNodeEventResponse::new(Arc::new(leaf))))
    }
}

/// Sends the tasks of a stage that scans to the homes of their shares. Other stages may run anywhere.
pub(super) fn route(event: RouteTasksEvent<'_>) -> Option<Result<RouteTasksEventResponse>> {
    let mut homes = None;
    let search = event.plan.apply(|node| {
        if let Some(leaf) =
            node.downcast_ref::<DistributedLeafExec>().filter(|leaf| leaf.variants().len() == event.task_count)
        {
            homes = leaf.variants().iter().map(|share| ScanNode::of(share.as_ref())?.home()?.parse().ok()).collect();
        }
        Ok(match () {
            () if homes.is_some() => TreeNodeRecursion::Stop,
            () if node.is_network_boundary() => TreeNodeRecursion::Jump,
            () => TreeNodeRecursion::Continue,
        })
    });
    search.map(|_| homes.map(RouteTasksEventResponse::new)).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_worker_takes_its_share_and_nothing_else_moves() {
        let workers: Vec<Url> = (1..=4).map(|at| format!("http://worker-{at}:1").parse().unwrap()).collect();
        let owners = |count| {
            Vec::from_iter((0..4000).map(|at| owner(format!("s3://b/{at}.arrow").as_ref(), &workers[..count]).unwrap()))
        };
        let (before, after) = (owners(3), owners(4));
        assert!(before.iter().zip(&after).all(|(before, after)| after == before || *after == 3));
        assert!((0..4).all(|worker| (900..1100).contains(&after.iter().filter(|&&owner| owner == worker).count())));
    }
}
