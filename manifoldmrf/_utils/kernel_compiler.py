"""A numba compiler pipeline that runs LLVM's module passes and code generator once for each kernel.

numba's own runs them for every function, with the module passes twice, and repeats that in each caller.
The libraries override private methods of numba's, only to save time. `tests/_utils/test_compilation.py` covers them.
"""

import gc
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler, typed_passes, untyped_passes

from manifoldmrf._utils.kernel_typing import create_typing_view

# The passes for closures, `with` blocks and array expressions, which only an allocating kernel can need.
_UNUSED_PASSES = (
    untyped_passes.InlineClosureLikes,
    untyped_passes.WithLifting,
    typed_passes.NopythonRewrites,
)


def _get_definitions(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]


class _KernelLibrary(codegen.JITCodeLibrary):
    """The code of a kernel without reference counts. It is optimized after its callees have been linked in."""

    vectorize = unroll = True

    def _create_pass_builder(self) -> Any:
        options = llvm.create_pipeline_tuning_options(speed_level=3 if self.unroll else 2)
        options.loop_vectorization, options.slp_vectorization = self.vectorize, False
        options.loop_unrolling = options.loop_interleaving = self.unroll
        return llvm.create_pass_builder(self.codegen._tm, options)

    def _optimize_functions(self, ll_module: Any) -> None:
        for function in _get_definitions(ll_module):
            builder = self._create_pass_builder()
            if ll_module.name != "wrapper":
                builder.getFunctionPassManager().run(function, builder)
                continue
            # The wrapper unpacks Python's arguments. It is long, and runs once for each call.
            passes = llvm.create_new_function_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(function, builder)
            function.add_function_attribute("noinline")
            function.add_function_attribute("optnone")

    def _optimize_final_module(self) -> None:
        for function in _get_definitions(self._final_module):
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"  # LLVM may then specialize the callee for this kernel.
        builder = self._create_pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)


class _LinkOnlyLibrary(_KernelLibrary):
    """The code of a function that only kernels call. They link a copy, so it needs no machine code of its own."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Caches the copy.
        for function in _get_definitions(self._final_module):
            function.linkage = "internal"
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._create_pass_builder())


def create_compiler_class(vectorize: bool, unroll: bool) -> type:
    """A `pipeline_class` for `numba.njit`. The arguments enable LLVM's loop vectorizer and its loop unrolling."""

    class KernelCompiler(compiler.CompilerBase):
        def compile_extra(self, func: Any) -> Any:
            # The compiler's objects live until it returns, so a collection before that frees next to nothing.
            was_enabled = gc.isenabled()
            gc.disable()
            try:
                return super().compile_extra(func)
            finally:
                if was_enabled:
                    gc.enable()

        def define_pipelines(self) -> list[Any]:
            state = self.state
            # `targetctx` is this compilation's own copy.
            state.typingctx = state.targetctx.typing_context = create_typing_view(state.typingctx)
            pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
            if state.flags.nrt:
                return [pipeline]  # Its repeated passes remove reference counts and temporary arrays.
            library_class = _LinkOnlyLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
            state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
            state.library.vectorize, state.library.unroll = vectorize, unroll
            state.library.enable_object_caching()
            pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in _UNUSED_PASSES]
            pipeline.finalize()
            return [pipeline]

    return KernelCompiler
