"""The stage graph: what each stage makes, under which key, and from what."""
