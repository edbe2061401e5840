import resource

from smalti._base.frame_stack import call_in_large_chunk


def descend(depth):
    return depth and descend(depth - 1)


def test_a_deep_recursion_maps_no_memory_each_time():
    def page_faults():
        descend(500)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(1000):
            descend(500)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    assert call_in_large_chunk(page_faults) < 1000
