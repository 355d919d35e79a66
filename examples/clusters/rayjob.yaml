# A study as a RayJob, for KubeRay 1.5.1 or newer.
# YOUR_IMAGE has msvr-tune installed for its `python`, as after
#   pip install --constraint constraints.txt "msvr-tune @ git+https://YOUR_GIT_HOST/msvr-tune.git"
# Then:
#   msvr launcher study.yaml --file launch.py
#   kubectl create configmap msvr-study --from-file=launch.py
#   kubectl apply -f examples/clusters/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: msvr-study
spec:
  # The pods go when the job ends, so the results go to a bucket. Give the head pod access to it.
  entrypoint: python /study/launch.py --out s3://YOUR_BUCKET/runs/study --set resources.gpu=1
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # a retry resumes the study
  rayClusterSpec:
    rayVersion: "2.61.0"  # the image's
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the driver runs here, and no trial does
        disable-usage-stats: "true"
      template:
        spec:
          containers:
            - name: head
              image: YOUR_IMAGE
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: study, mountPath: /study}
          volumes:
            - name: study
              configMap: {name: msvr-study}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: YOUR_IMAGE
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
