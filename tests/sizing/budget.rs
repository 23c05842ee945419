use modelshard::{
    api::{GIB, MIB, Quantity, Shape, ShardSettings},
    sizing::{Admission, SPARE_REQUEST_MEMORY, Serving, estimate, shard_capacity},
};

use crate::estimates::revision_of;

#[test]
fn capacity_is_the_pod_less_the_agent_and_the_server_and_at_most_the_gpu() {
    let capacity = |memory, gpu: Option<u64>| {
        let (memory, gpu_memory) = (Quantity::from_bytes(memory), gpu.map(Quantity::from_bytes));
        shard_capacity(&ShardSettings { memory, gpu_memory, ..ShardSettings::default() })
    };
    assert_eq!(capacity(256 * MIB, None), 128 * MIB);
    assert_eq!(capacity(8 * GIB, Some(4 * GIB)), 4 * GIB);
    assert_eq!(capacity(GIB, Some(4 * GIB)), GIB - 128 * MIB);
}

#[test]
fn the_requests_let_into_a_pod_never_take_more_than_is_set_aside() {
    let serving = Serving { parallel: 4, ..Serving::default() };
    let (mut spare_taken, mut taken, mut set_aside, mut admitted) = (0, 0, SPARE_REQUEST_MEMORY, Vec::new());
    for header_bytes in [10_000, 8 * MIB, 2 * MIB, 2 * MIB] {
        let shape = Shape { header_bytes, ..Shape::default() };
        let admission = Admission::of(&shape, serving);
        let mut in_runner = 0;
        while let Some(spare) = admission.admit(in_runner, spare_taken) {
            (in_runner, spare_taken, taken) = (in_runner + 1, spare_taken + spare, taken + admission.request_bytes);
        }
        admitted.push(in_runner);
        set_aside += estimate(&revision_of(&shape, MIB, 2048), serving).parts.server;
    }
    assert_eq!(admitted, [8, 4, 7, 4]);
    assert!(spare_taken <= SPARE_REQUEST_MEMORY && taken <= set_aside);
}
