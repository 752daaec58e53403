"""NumPy stand-ins for FastDeploy's compiled operators, with a module for each stage of a step.

A stand-in does what its kernel does, even where the kernel is wrong, because the laws judge the
engine. Start at `registry`, which says how a stand-in is declared. `calls` checks FastDeploy's
calls against the C++ declarations that `source` reads, and `tensors` converts the arguments.

The stand-ins use the same parameter names for the same tensors of FastDeploy's batch:

    lengths     seq_lens_this_time   tokens that the row runs in this step
    prefill     seq_lens_encoder     prompt tokens that it runs, or 0 if it decodes
    cached      seq_lens_decoder     tokens that are already in its KV cache
    generated   step_idx             output tokens so far
    min_tokens  min_dec_len
    max_tokens  max_dec_len
    stopped     stop_flags
    paused      is_block_step        whether the row waits for a KV block
    emitted     accept_tokens        accepted drafts, and then the target's own token
    counts      accept_num           how many of those there are
    starts      cu_seqlens_q         where each row's tokens begin in the packed step
    owners      batch_id_per_token   the row of each packed token
"""
