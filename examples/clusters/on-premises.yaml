# Your own GPU hosts, reached by ssh. Each needs its NVIDIA driver and Python 3.11 with venv.
# Ray wants one patch version of Python on all of them, such as 3.11.9.
#   python -m build --wheel        # in the checkout, which is also where `ray up` runs
#   ray up examples/clusters/on-premises.yaml
#   ray dashboard examples/clusters/on-premises.yaml    # a tunnel, for msvr submit --address http://127.0.0.1:8265
cluster_name: msvr

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: YOUR_USER
  ssh_private_key: ~/.ssh/id_ed25519

min_workers: 2
max_workers: 2

file_mounts:
  ~/msvr-wheel: ./dist
  ~/msvr-constraints.txt: ./constraints.txt  # so that a node that joins later gets the same Ray

setup_commands:
  - test -d ~/msvr-env || python3.11 -m venv ~/msvr-env
  - ~/msvr-env/bin/pip install --constraint ~/msvr-constraints.txt ~/msvr-wheel/*.whl
  # pip keeps an installed wheel of the same version, even if its code has changed.
  - ~/msvr-env/bin/pip install --force-reinstall --no-deps ~/msvr-wheel/*.whl
  # `ray submit` runs the login shell's `python`.
  - grep -q msvr-env ~/.bashrc || echo 'export PATH=~/msvr-env/bin:$PATH' >> ~/.bashrc

# `ray stop` ends every Ray process that the user may signal on the host, also those of other clusters.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
