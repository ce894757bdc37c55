# Lets sandpen make user namespaces where AppArmor restricts them, as on Ubuntu 24.04.
# Whoever can replace the file at this path gets the same right, so prefer a path that only root can write.
abi <abi/4.0>,
include <tunables/global>

profile sandpen "/usr/local/bin/sandpen" flags=(unconfined) {
  userns,

  include if exists <local/sandpen>
}
