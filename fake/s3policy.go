package fake

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
)

// optInRegions are some of those that an account must enable first.
var optInRegions = []string{"af-south-1", "ap-east-1", "ap-south-2", "ca-west-1", "eu-central-2", "eu-south-1", "il-central-1", "me-south-1"}

const wrongLocation = "IllegalLocationConstraintException"

// wrongRegion is the answer to a request that was signed for another region than the
// bucket's. If either is an opt-in region, S3 does not redirect.
func (b *Bucket) wrongRegion(r *request) *apiError {
	if slices.Contains(optInRegions, b.opts.Region) || slices.Contains(optInRegions, r.region) {
		return badRequest(wrongLocation, "The unspecified location constraint is incompatible for the region specific endpoint this request was sent to.")
	}
	return &apiError{http.StatusMovedPermanently, "PermanentRedirect", "The bucket you are attempting to access must be addressed using the specified endpoint."}
}

// admit applies the bucket's policy, its ACL setting and KMS to a new object.
func (b *Bucket) admit(r *request, key string) *apiError {
	for name, value := range b.opts.DemandedHeaders {
		if r.Header.Get(name) != value {
			return &apiError{http.StatusForbidden, "AccessDenied", fmt.Sprintf(
				"User: arn:aws:sts::%s:assumed-role/%s/%s is not authorized to perform: s3:PutObject on resource: \"arn:aws:s3:::%s/%s\" with an explicit deny in a resource-based policy",
				r.cloud.opts.Account, roleName, r.caller.id, b.opts.Name, key)}
		}
	}
	if r.Header.Get("X-Amz-Acl") != "" {
		if err := b.authorize(r, "PutObjectAcl", key); err != nil {
			return err
		}
	}
	kmsKey := r.Header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id")
	if r.Header.Get("X-Amz-Server-Side-Encryption") == "" {
		kmsKey = b.opts.KMSKey
	}
	if kmsKey == "" {
		return nil
	}
	// S3 calls KMS in the caller's name, and passes a refusal on as its own.
	onBehalf := *r
	onBehalf.service = "kms"
	via := conditionKeys{}.add("kms:ViaService", "s3."+b.opts.Region+".amazonaws.com")
	if b.opts.BucketKey {
		return cmp.Or(onBehalf.authorize("GenerateDataKey", via, kmsKey), onBehalf.authorize("Decrypt", via, kmsKey))
	}
	return onBehalf.authorize("GenerateDataKey", via, kmsKey)
}
