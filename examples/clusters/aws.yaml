# A small head on AWS, and up to eight spot GPU nodes that exist only while a study asks for them:
#   resources: {gpu: 1, workers: 8}
#   python -m build --wheel        # in the checkout, which is also where `ray up` runs; that needs boto3
#   ray up examples/clusters/aws.yaml
#   ray dashboard examples/clusters/aws.yaml    # a tunnel, for msvr submit --address http://127.0.0.1:8265
# Ray's default role is for the head alone. Under a Tuner, such as examples/pbt.py, the workers write to S3 too.
# So make an instance profile whose role may use EC2 and your bucket, and has iam:PassRole for itself.
cluster_name: msvr
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the driver runs here, and no trial does
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image YOUR_IMAGE  # Ubuntu with the NVIDIA driver and Python 3.11, in this region
      IamInstanceProfile: &profile {Arn: YOUR_INSTANCE_PROFILE_ARN}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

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
head_setup_commands:
  - ~/msvr-env/bin/pip install boto3

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
