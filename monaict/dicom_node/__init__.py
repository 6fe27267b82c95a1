"""A DICOM node that receives CT by C-STORE, denoises each series, stores the result and forwards it.

receiver -> spool -> node (denoising) -> results -> forwarder. `scheduler` decides when a series moves on.
"""
