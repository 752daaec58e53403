"""Guessing the class of a receiver that has no type."""


def test_a_method_name_alone_only_gives_a_warning(project):
    run = project.check("""
        class BlockManager:
            def free_blocks(self, request): ...
            def update(self, a, b, c): ...
        def release(thing, block_manager, table):
            thing.free_blocks()  # warning: missing-argument
            block_manager.free_blocks()  # error: missing-argument
            table.update({})
    """)
    assert run.stats["unresolved"] == 2


def test_a_method_of_the_same_name_is_only_suspected_if_the_arguments_resemble_it(project):
    project.check("""
        class Kernel:
            def launch(self, spec, inputs): ...
            def free_blocks(self, request, now): ...
        def run(first, second, third, fourth, fifth, spec, handle):
            first.launch(spec)  # warning: missing-argument
            second.launch(inputs=1)  # warning: missing-argument
            third.launch(grid=1, block=2, inputs=3)
            fourth.launch()
            fifth.free_blocks(handle)
    """)
