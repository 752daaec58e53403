"""Triton launches and compiled operators."""


def test_a_triton_launch_binds_to_its_kernel(project):
    project.check("""
        import triton
        import triton.language as tl
        @triton.jit
        def helper(x, y): ...
        @triton.jit
        def plain(out, n, BLOCK: tl.constexpr):
            helper(out)  # error: missing-argument
        CONFIGS = [triton.Config({"BLOCK": size}, num_warps=4) for size in (64, 128)]
        @triton.autotune(configs=CONFIGS, key=["n"])
        @triton.heuristics({"EVEN": lambda args: args["n"] % 2 == 0})
        @triton.jit
        def tuned(out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr, MODE: tl.constexpr): ...
        def launch(out, grid):
            plain[grid](out, 4, BLOCK=8, num_warps=4)
            plain[grid](out, BLOCK=8)  # error: missing-argument
            plain[grid](out, 4, 8, BLOCKS=8)  # error: unknown-argument
            tuned[grid](out, 4, MODE=1)
            tuned[grid](out, 4)  # error: missing-argument
    """)


def test_a_paddle_operator_binds_to_the_declaration_for_its_platform(project):
    run = project.check("""
        --- custom_ops/gpu_ops/save.cc
        // PD_BUILD_STATIC_OP(save).Inputs({"old"});
        PD_BUILD_STATIC_OP(save)
            .Inputs({"tokens", /* optional */ paddle::Optional("Scores")})
            .Outputs({"out"})
            .Attrs({"rank: int", "shape: std::vector<int64_t>"})
            .SetKernelFn(PD_KERNEL(Save));
        --- custom_ops/xpu_ops/save.cc
        PD_BUILD_OP(save).Inputs({"tokens"}).SetKernelFn(PD_KERNEL(Save));
        --- engine/__init__.py
        --- engine/ops/gpu/__init__.py
        --- engine/ops/xpu/__init__.py
        --- engine/step.py
        from engine.platforms import platform
        if platform.is_xpu():
            from engine.ops.xpu import save
        else:
            from engine.ops.gpu import save
        def good(tokens):
            if platform.is_xpu():
                save(tokens)
            else:
                save(tokens, scores=None, rank=0, shape=[])
        def bad(tokens):
            if platform.is_xpu():
                save(tokens, None)  # error: surplus-argument
            else:
                save(tokens, None, 0)  # error: missing-argument
    """)
    assert run.findings[1].message == "save() gets 3 arguments for 4, so none for 'shape'"
    assert project.scan("engine").findings == run.findings


def test_a_pybind_function_binds_to_its_cpp_declaration(project):
    project.check("""
        --- csrc/ops.h
        void Far(int a, int b);
        --- csrc/bind.cc
        std::vector<Tensor> Pad(const Tensor& ids, std::map<int, int> sizes, int width = 1);
        PYBIND11_MODULE(ops, m) {
          m.def("pad", &Pad, "pads, with (care)");
          m.def("far", &Far);
          m.def("alloc", &Alloc, py::arg("size"), py::arg("flags") = Flags(0, 1));
          m.def("twice", [](int x) { return f(x, x); });
        }
        --- engine/__init__.py
        from engine._native import alloc, far, pad, twice
        pad(1, 2, 3)
        pad(1, 2)  # error: missing-argument
        pad(1, 2, width=3)  # error: positional-only
        far(1)  # error: missing-argument
        alloc(size=1)
        alloc(1, flag=2)  # error: unknown-argument
        twice(1, 2)  # error: surplus-argument
    """)


def test_a_torch_operator_binds_to_its_schema_or_registered_function(project):
    project.check("""
        --- csrc/bindings.cpp
        TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
          ops.def("rotate(Tensor(a!) query, Tensor? key,"
                  "       int[2] size=[1, 1], *, bool neox=False) -> ()");
        }
        --- engine/__init__.py
        import torch
        from helpers import direct_register_custom_op
        def attend(query, layer): ...
        direct_register_custom_op(op_name="attend", op_func=attend)
        @torch.library.custom_op("mine::scale", mutates_args=())
        def scale(x, factor): ...
        torch.library.define("mine::shift", "(Tensor x, int by) -> Tensor")
        def run(x):
            torch.ops._C.rotate(x, None, neox=True)
            torch.ops._C.rotate(x)  # error: missing-argument
            torch.ops._C.rotate.default(x, x, [1, 1], True)  # error: surplus-argument
            torch.ops.engine.attend(x)  # error: missing-argument
            torch.ops.mine.scale(x)  # error: missing-argument
            torch.ops.mine.shift(x)  # error: missing-argument
            torch.ops.aten.scale(x)
    """)


def test_a_prototype_in_a_folder_with_a_longer_name_does_not_count(project):
    project.check("""
        --- csrc/ops/ops.h
        void Far(int a, int b);
        --- csrc/ops/bind.cc
        PYBIND11_MODULE(ops, m) { m.def("far", &Far); }
        --- csrc/ops_old/ops.h
        void Far(int a);
        --- pkg/__init__.py
        from pkg._native import far
        far(1)  # error: missing-argument
    """)
