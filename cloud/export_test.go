package cloud

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go/middleware"
)

// IMDSOptions returns what a read of IMDS would be made with. No request is built.
func (s *Session) IMDSOptions() (options imds.Options) {
	_, _ = s.imdsClient().GetMetadata(context.Background(), nil, func(o *imds.Options) {
		options = *o
		o.APIOptions = append(o.APIOptions, func(*middleware.Stack) error { return errors.ErrUnsupported })
	})
	return options
}
