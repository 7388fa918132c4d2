package cloud_test

import (
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func TestADenialKeepsAWSsReasonAndBlamesTheRoleOnlyIfAWSDoes(t *testing.T) {
	const denied = "User: arn:aws:sts::1:assumed-role/r/i-1 is not authorized to perform: "
	for _, c := range []struct{ code, said, advice string }{
		{"AccessDenied", denied + "s3:PutObject on resource: b with an explicit deny in a resource-based policy", ""},
		{"AccessDenied", denied + "s3:PutObject on resource: b because no VPC endpoint policy allows the s3:PutObject action", ""},
		{"AccessDenied", denied + "s3:PutObject because no permissions boundary allows the s3:PutObject action", ""},
		{"AccessDenied", denied + "s3:PutObject on resource: b with an explicit deny in an identity-based policy", ""},
		{"KMS.AccessDeniedException", denied + "kms:Decrypt on resource: k because no resource-based policy allows the kms:Decrypt action", ""},
		{
			"AccessDenied", denied + "kms:Decrypt on resource: k because no identity-based policy allows the kms:Decrypt action",
			"; allow kms:Decrypt (see lastcall iam-policy)",
		},
		{"AccessDenied", "Access Denied", "; allow autoscaling:DescribeAutoScalingInstances (see lastcall iam-policy), unless another policy forbids it"},
	} {
		err := cloud.Explain(refusal(t, 403, c.code, c.said+" Encoded authorization failure message: AbC"))
		if want := "DescribeAutoScalingInstances: access denied" + c.advice + ". AWS said: " + c.said; err.Error() != want {
			t.Errorf("got  %v\nwant %s", err, want)
		}
		if !cloud.Denied(err) || cloud.LacksPermission(err) != (c.advice != "") {
			t.Errorf("%v: Denied is %t and LacksPermission %t", err, cloud.Denied(err), cloud.LacksPermission(err))
		}
	}
}

func TestAnOrganizationsDenialIsNotBlamedOnTheRole(t *testing.T) {
	host := faketest.Standard(t)
	if err := host.Cloud.SetServiceControlPolicy([]byte(`{"Statement":[{"Effect":"Deny","Action":"autoscaling:*","Resource":"*"}]}`)); err != nil {
		t.Fatal(err)
	}
	_, err := cloud.Retry(t.Context(), autoscaling.NewFromConfig(host.AWS).DescribeAutoScalingInstances, nil)
	if err == nil || !strings.HasSuffix(err.Error(), "explicit deny in a service control policy") || strings.Contains(err.Error(), "iam-policy") {
		t.Errorf("got %v", err)
	}
}
