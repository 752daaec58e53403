"""FastDeploy's compiled operators on a CPU.

An operator is found by its declaration in the checkout (`declared`), and its own C++ is interpreted
(`interpreted`). Only those in `layers`, `sampling`, `copies` and `output` are NumPy functions of
ours; `registry` declares these stand-ins, and `stand_in_calls` calls them. `catalogue` chooses
between the two for each name.

A stand-in does what its kernel does, even where the kernel is wrong, because the laws judge the
engine. The stand-ins use the same parameter names for the same tensors of FastDeploy's batch:

    lengths     seq_lens_this_time   tokens that the row runs in this step
    prefill     seq_lens_encoder     prompt tokens that it runs, or 0 if it decodes
    cached      seq_lens_decoder     tokens that are already in its KV cache
    emitted     accept_tokens        accepted drafts, and then the target's own token
    counts      accept_num           how many of those there are
    starts      cu_seqlens_q         where each row's tokens begin in the packed step
    owners      batch_id_per_token   the row of each packed token
"""
