"""moto as EC2, IAM and STS on loopback, with the gaps mended that Karpenter falls into.

Usage: MOTO_ACCOUNT_ID=ACCOUNT cloud.py PORT

Besides the AWS API, it answers the sandbox's own calls at /sandbox/NAME, with JSON both ways.
Those create what a hosted cluster names by ID, which EC2's own calls cannot choose.
"""

import functools
import ipaddress
import json
import logging
import os
import sys
import threading
from unittest.mock import patch

from moto.ec2.models import ec2_backends, fleets
from moto.ec2.models.amis import Ami
from moto.core.responses import ActionResult
from moto.iam.models import iam_backends
from moto.iam.responses import IamResponse
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response


def mend_fleets():
    """A fleet ignores its template's security groups, which Karpenter then takes for drift."""
    choose = fleets.Fleet.get_launch_spec_counts

    def choose_with_groups(fleet, weight):
        counts, total = choose(fleet, weight)
        for spec in counts:
            template = fleet.ec2_backend.get_launch_template(spec.launch_template_spec["LaunchTemplateId"])
            data = template.latest_version().data
            interfaces = data.get("NetworkInterfaces") or [{}]
            spec.group_set = data.get("SecurityGroupIds") or interfaces[0].get("Groups", [])
        return counts, total

    fleets.Fleet.get_launch_spec_counts = choose_with_groups


def mend_profile_listing():
    """A listing ignores PathPrefix, so one cluster's Karpenter would collect another's profiles as garbage."""

    def list_instance_profiles(response):
        prefix = response._get_param("PathPrefix", "/")
        profiles = [each for each in response.backend.get_instance_profiles() if each.path.startswith(prefix)]
        return ActionResult({"InstanceProfiles": profiles, "IsTruncated": False})

    IamResponse.list_instance_profiles = list_instance_profiles


def iam_of(ec2):
    return iam_backends[ec2.account_id][ec2.partition]


def tag_map(tags):
    return {tag["key"]: tag["value"] for tag in tags}


@functools.cache
def vpc_of(ec2):
    return ec2.create_vpc("10.0.0.0/16").id


subnet_ranges = ipaddress.ip_network("10.0.0.0/16").subnets(new_prefix=22)


def add_subnet(ec2, id, zone, tags):
    with patch("moto.ec2.models.subnets.random_subnet_id", return_value=id):
        ec2.create_subnet(vpc_of(ec2), str(next(subnet_ranges)), availability_zone=zone).add_tags(tags)


def add_group(ec2, id, tags):
    # Outside the patch: a new VPC makes a default group, which would take the ID.
    vpc = vpc_of(ec2)
    with patch("moto.ec2.models.security_groups.random_security_group_id", return_value=id):
        ec2.create_security_group(id, id, vpc).add_tags(tags)


def add_image(ec2, id, arch):
    architecture = "x86_64" if arch == "amd64" else arch
    ec2.amis[id] = Ami(ec2, id, name=id, architecture=architecture, virtualization_type="hvm")


def add_role(ec2, name):
    iam_of(ec2).create_role(name, "{}", "/", None, "", [], None)


def terminate(ec2, id):
    ec2.terminate_instances([id])


def launch_templates(ec2):
    return [{"name": each.name, "tags": tag_map(each.get_tags())} for each in ec2.launch_templates.values()]


def instance_profiles(ec2):
    return [
        {"name": each.name, "tags": {tag["Key"]: tag["Value"] for tag in each.tags}}
        for each in iam_of(ec2).get_instance_profiles()
    ]


def live_instances(ec2):
    return [
        {
            "id": instance.id,
            "instanceType": instance.instance_type,
            "imageId": instance.image_id,
            "arch": "amd64" if instance.architecture == "x86_64" else instance.architecture,
            "zone": instance.placement.zone,
            "subnetId": instance.subnet_id,
            "privateIp": instance.private_ip,
            "privateDnsName": instance.private_dns_name,
            "userData": str(instance.user_data or ""),
            "tags": tag_map(instance.get_tags()),
        }
        for instance in ec2.all_instances()
        if instance.state != "terminated"
    ]


CONTROLS = {
    f"/sandbox/{call.__name__}": call
    for call in (
        add_subnet, add_group, add_image, add_role, terminate, launch_templates, instance_profiles, live_instances
    )
}
aws = DomainDispatcherApplication(create_backend_app)
# moto's models are not safe for threads.
one_at_a_time = threading.Lock()
# moto has no Pricing API. Refused, Karpenter keeps to its built-in prices.
NO_PRICES = Response(json.dumps({"__type": "NotFoundException", "message": "the sandbox has no prices"}), 400)


def application(environ, start_response):
    if environ.get("HTTP_X_AMZ_TARGET", "").startswith("AWSPriceListService."):
        return NO_PRICES(environ, start_response)
    control = CONTROLS.get(environ["PATH_INFO"])
    with one_at_a_time:
        if not control:
            return aws(environ, start_response)
        arguments = json.loads(Request(environ).data)
        ec2 = ec2_backends[os.environ["MOTO_ACCOUNT_ID"]][arguments.pop("region")]
        return Response(json.dumps(control(ec2, **arguments)))(environ, start_response)


mend_fleets()
mend_profile_listing()
logging.getLogger("werkzeug").setLevel(logging.ERROR)
make_server("127.0.0.1", int(sys.argv[1]), application, threaded=True).serve_forever()
