def test_a_second_module_constructor_drops_what_was_registered(project):
    run = project.check("""
        from torch import nn
        class Attention(nn.Module):
            def __init__(self):
                super().__init__()
                self.heads = 4
                self.norm = nn.LayerNorm(4)
                self.add_scales()
            def add_scales(self):
                self.register_buffer("scale", None)
        class Op(nn.Module):
            def __init__(self):
                super().__init__()
        class Late(Attention, Op):
            def __init__(self):
                Attention.__init__(self)
                Op.__init__(self)  # error: reset-by-base
        class Early(Attention, Op):
            def __init__(self):
                Op.__init__(self)
                Attention.__init__(self)
        class Direct(Attention):
            def __init__(self):
                super().__init__()
                nn.Module.__init__(self)  # error: reset-by-base
        class Either(Attention, Op):
            def __init__(self, flag):
                if flag:
                    Attention.__init__(self)
                else:
                    Op.__init__(self)
    """)
    assert run.findings[0].message.endswith("drops 'norm' and 'scale'")


def test_a_submodule_must_be_set_after_the_module_constructor(project):
    project.check("""
        from torch import nn
        class Late(nn.Module):
            def __init__(self):
                self.head = nn.Linear(1, 1)
                super().__init__()  # error: reset-by-base
        class Never(nn.Module):
            def __init__(self):  # error: skipped-base
                self.head = nn.Linear(1, 1)
        class Harmless(nn.Module):
            def __init__(self):
                self.size = 4
                super().__init__()
    """)


def test_a_late_constructor_resets_an_attribute(project):
    project.check("""
        class Base:
            def __init__(self):
                self.hooks = []
        class Late(Base):
            def __init__(self, hook):
                self.hooks = [hook]
                super().__init__()  # error: reset-by-base
        class SetAgain(Base):
            def __init__(self, hook):
                self.hooks = [hook]
                super().__init__()
                self.hooks = [hook]
    """)
