- id: mtpcheck-scan
  name: mtpcheck scan
  description: Finds calls that cannot bind, shared metadata that is written to, and lost state.
  # The whole tree, because a changed signature breaks calls in files that were not touched.
  entry: mtpcheck scan
  args: [.]
  language: python
  pass_filenames: false
  require_serial: true
  files: \.(py|cc|cpp|cxx|cu|cuh|h|hpp|hip)$

- id: mtpcheck-scan-installed
  name: mtpcheck scan
  description: The same, with the mtpcheck that is on the PATH.
  entry: mtpcheck scan
  args: [.]
  language: system
  pass_filenames: false
  require_serial: true
  files: \.(py|cc|cpp|cxx|cu|cuh|h|hpp|hip)$
